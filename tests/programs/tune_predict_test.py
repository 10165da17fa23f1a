"""Saves models with the `tune` program, and predicts with them."""

import csv
import io
import os
import resource
import statistics
import subprocess
import sys
import unittest
from pathlib import Path

from tune_case import PROGRAM, TuneCase, as_csv, regression, score, shoppers, table

SAVED_MODELS = Path(__file__).parent / "saved_models"


class PredictionTest(TuneCase):
    def predictions(self, model: str, rows: str) -> list[dict[str, str]]:
        return list(csv.DictReader(io.StringIO(self.tune("predict", model, rows).stdout)))

    def test_a_table_of_words_is_fitted_saved_and_applied(self) -> None:
        train, new = shoppers(200, 0), shoppers(100, 1)
        train[6][4] = ""
        new[1][1] = "York"
        model, test = self.save("model.json", "old"), self.save("test.csv", as_csv(new))
        report = self.fit_shoppers(train, "--standardize", "--save", model, "--test", test)
        towns = ["Ayr", "Bath", "Hull, East"]
        self.assertEqual(
            report["features"], [f"town={town}" for town in towns] + ["income", "rate"]
        )
        self.assertEqual((report["response"], report["classes"]), ("buys", ["no", "yes"]))
        self.assertEqual(report["table"]["encoded"], [{"column": "town", "levels": 3}])
        self.assertEqual(
            report["table"]["train"],
            {"rows": 199, "rows_left_out": 1, "filled": {"income": 20}, "unseen": {}},
        )
        self.assertEqual(report["table"]["test"]["unseen"], {"town": 1})
        self.assertLess(report["test_error"], 0.2)

        mean = statistics.mean(float(row[2]) for row in train[1:] if row[4] and row[2] != "NA")
        unlabelled = self.save("new.txt", as_csv([row[3::-1] for row in new], " "))
        predicted = self.predictions(model, unlabelled)
        wrong = 0
        for (_, town, income, rate, buys), line in zip(new[1:], predicted, strict=True):
            numbers = [mean if income == "NA" else float(income), float(rate)]
            expected = score(report, [float(town == level) for level in towns] + numbers)
            self.assertAlmostEqual(float(line["score"]), expected)
            self.assertEqual(line["prediction"], "yes" if expected > 0 else "no")
            wrong += line["prediction"] != buys
        self.assertAlmostEqual(report["test_error"], wrong / 100)
        self.assertIn("1 in town (first 'York')", self.tune("predict", model, test).stderr)
        self.assert_refused(
            "no column 'rate'",
            "predict",
            model,
            self.save("a.csv", as_csv([row[:3] for row in new])),
        )

    def test_totals_and_units_are_not_scored(self) -> None:
        rows, model = regression(30, 0), str(self.folder / "model.json")
        self.report("lasso", self.save("train.csv", table(rows)), "--save", model)
        rows = [(y, [abs(value) for value in a]) for y, a in rows]
        sums = [sum(column) for column in zip(*(a for _, a in rows), strict=True)]
        totals = self.save("a.csv", table([*rows, (0, sums)], "abcdef"))
        self.assert_refused("line 32: the row holds the sums", "predict", model, totals)
        units = self.save("a.csv", table(rows).replace("f\n", "f\nEUR,,,,,,\n"))
        self.assert_refused("line 2: the cell in column 1 (y) is 'EUR'", "predict", model, units)

    def test_names_and_levels_may_be_in_another_case(self) -> None:
        rows, model = shoppers(80, 0), str(self.folder / "model.json")
        expected = self.fit_shoppers(rows, "--save", model)
        train = str(self.folder / "train.csv")
        self.assertEqual(self.report("svm", train, "--target", "Buys", "--ignore", "ID"), expected)
        capitals = self.save("new.csv", as_csv(rows).upper())
        self.assertEqual(self.predictions(model, capitals), self.predictions(model, train))

    def test_labels_come_back_as_written_and_never_as_formulas(self) -> None:
        model = str(self.folder / "model.json")
        for labels, written in [
            (("-1.0", "+1"), ("-1.0", "+1")),
            (("=1+1", "@home"), ("'=1+1", "'@home")),
            (("-", 'say "a;b", é'), ("-", 'say "a;b", é')),
        ]:
            self.fit_shoppers(shoppers(80, 0, labels), "--standardize", "--save", model)
            lines = self.predictions(model, str(self.folder / "train.csv"))
            self.assertEqual({line["prediction"] for line in lines}, set(written))
        latin = self.folder / "latin.csv"
        latin.write_bytes("y,x\nné,1\nné,2\noui,8\noui,9\n".encode("latin-1"))
        self.report("svm", str(latin), "--folds", "2", "--save", model)
        self.assertIn(
            "né,".encode("latin-1"), subprocess.check_output([PROGRAM, "predict", model, latin])
        )

    def test_a_libsvm_model_predicts_rows_without_labels(self) -> None:
        model = str(self.folder / "model.json")
        self.report(
            "svm",
            self.save("a", "-1 1:1\n-1 1:2\n+1 1:8\n+1 1:9\n"),
            "--folds",
            "2",
            "--save",
            model,
        )
        lines = self.predictions(model, self.save("b", "1:9 2:5\n1:0\n"))
        self.assertEqual([line["prediction"] for line in lines], ["+1", "-1"])

    def test_models_of_format_1_still_open(self) -> None:
        rows = self.save("new.csv", "age,colour\n2,red\nNA,blue\n4,\n1,pink\n")
        output = self.tune("predict", str(SAVED_MODELS / "table_1.json"), rows).stdout
        self.assertEqual(output, "prediction,score\nyes,1.5\nno,-0.5\nyes,2.5\nno,0\n")
        run = self.tune("predict", str(SAVED_MODELS / "libsvm_1.json"), self.save("a", "0 0:1 1:2"))
        self.assertEqual(run.stdout, "prediction\n0.25\n")

    def test_a_damaged_or_newer_model_is_refused(self) -> None:
        good = (SAVED_MODELS / "table_1.json").read_text()
        rows = self.save("new.csv", "age,colour\n2,red\n")
        for text, cause in [
            (good[:200], "damaged"),
            ("[1]", "not a model file"),
            ("age,colour\n2,red\n", "not a model file"),
            (good.replace('"format_version": 1', '"format_version": 2'), "version 2"),
            (good.replace('"blue",', ""), "damaged"),
            (good.replace('"blue"', '"yellow"'), "levels are out of order"),
            (good.replace('"fill": 1.0', '"fill": 2.0'), "not the index of a level"),
            (good.replace('"intercept": -0.5', '"intercept": null'), "intercept is not a number"),
        ]:
            self.assert_refused(cause, "predict", self.save("model.json", text), rows)
        # Whatever one line is lost, the result is a refusal and no crash.
        lines = good.splitlines()
        for k in range(len(lines)):
            damaged = self.save("model.json", "\n".join(lines[:k] + lines[k + 1 :]))
            self.assert_refused("model.json", "predict", damaged, rows)

    def test_a_model_is_saved_whole_or_not_at_all(self) -> None:
        train, model = self.save("a.csv", table(regression(30, 0))), self.save("model.json", "old")
        run = subprocess.run(
            [PROGRAM, "lasso", train, "--save", model],
            capture_output=True,
            check=False,
            restore_signals=False,  # Python ignores SIGXFSZ, so the write fails as on a full disk.
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        )
        self.assertEqual((run.returncode, Path(model).read_text()), (1, "old"))
        self.assertEqual(sorted(os.listdir(self.folder)), ["a.csv", "model.json"])
        self.assert_refused("is an input", "lasso", train, "--save", train)
        self.assert_refused(
            "cannot be written", "lasso", train, "--save", f"{self.folder}/no/model"
        )
        self.assert_refused("not a regular file", "lasso", train, "--save", str(self.folder))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
