"""Fits models with the `tune` program as a user would, and recomputes what it reports."""

import gzip
import json
import math
import os
import pty
import re
import signal
import statistics
import subprocess
import sys
import unittest
from collections.abc import Callable

from tune_case import PROGRAM, Report, Row, TuneCase, as_csv, regression, score, shoppers, table


def classification(count: int, seed: int, width: int = 6) -> list[Row]:
    return [(4 if y > 0.5 else 2, a) for y, a in regression(count, seed, width)]


def libsvm(rows: list[Row]) -> str:
    return "".join(
        f"{y} " + " ".join(f"{j}:{v}" for j, v in enumerate(a, 1) if v) + "\n" for y, a in rows
    )


def fit_of(report: Report) -> Report:
    """Without what describes the file."""
    return {key: report[key] for key in report.keys() - {"response", "features", "table"}}


def mean_loss(report: Report, rows: list[Row], loss: Callable[[float, float], float]) -> float:
    return sum(loss(y, score(report, a)) for y, a in rows) / len(rows)


def half_square(response: float, predicted: float) -> float:
    return (response - predicted) ** 2 / 2


def wrong_label(label: float, decision: float) -> float:
    return float((label == 4) != (decision > 0))


class FittingTest(TuneCase):
    def holdout(self, model: str, parts: list[list[Row]], *options: str) -> Report:
        train, validation, test = (self.save(f"part{k}", libsvm(p)) for k, p in enumerate(parts))
        return self.report(model, train, "--validation", validation, "--test", test, *options)

    def test_svm_reports_its_models_errors(self) -> None:
        parts = [classification(150, seed) for seed in range(3)]
        report = self.holdout("svm", parts, "--w-max", "1.5")
        hinge = mean_loss(report, parts[1], lambda y, s: max(0, 1 - (y - 3) * s))
        self.assertAlmostEqual(report["validation_error"], hinge, places=5)
        self.assertAlmostEqual(report["test_error"], mean_loss(report, parts[2], wrong_label))
        self.assertLess(report["test_error"], 0.15)
        self.assertGreater(report["hyperparameters"]["lambda"], 0)
        for w, bound in zip(
            report["coefficients"], report["hyperparameters"]["w_bar"], strict=True
        ):
            self.assertTrue(abs(w) <= bound <= 1.5)

    def test_lasso_solves_the_problem_that_its_penalty_states(self) -> None:
        parts = [regression(40, seed) for seed in range(3)]
        report = self.holdout("lasso", parts, "--no-intercept")
        self.assertEqual(report["intercept"], 0)
        self.assertAlmostEqual(report["validation_error"], mean_loss(report, parts[1], half_square))
        self.assertAlmostEqual(report["test_error"], mean_loss(report, parts[2], half_square))
        penalty = report["hyperparameters"]["lambda"]
        for j, beta in enumerate(report["coefficients"]):
            pull = sum((y - score(report, a)) * a[j] for y, a in parts[0]) / 40
            if beta:
                self.assertAlmostEqual(pull, math.copysign(penalty, beta), places=5)
            else:
                self.assertLessEqual(abs(pull), penalty + 1e-6)

    def test_sgl_takes_groups_by_size_or_from_a_file(self) -> None:
        parts = [regression(40, seed) for seed in range(3)]
        groups = self.save("groups", '\ufeff# by feature\r\n"group"\r\n7, 7\r\n"8", 8, 9, 9.0')
        for solver in ("ipdca", "gaffa"):
            report = self.holdout("sgl", parts, "--group-size", "2", "--solver", solver)
            self.assertEqual(len(report["hyperparameters"]["group_lambda"]), 3)
            self.assertGreaterEqual(report["hyperparameters"]["l1_lambda"], 0)
            error = mean_loss(report, parts[1], half_square)
            self.assertAlmostEqual(report["validation_error"], error)
            self.assertEqual(
                report, self.holdout("sgl", parts, "--groups", groups, "--solver", solver)
            )

    def test_clean_returns_the_svm_of_its_weights(self) -> None:
        parts = [classification(200, seed) for seed in range(3)]
        parts[0] = [(6 - y if i % 3 == 0 else y, a) for i, (y, a) in enumerate(parts[0])]
        report = self.holdout("clean", parts)
        self.assertEqual(report["status"], "converged")
        rows = zip(report["hyperparameters"]["weights"], parts[0], strict=True)
        pulls = [(u * (y - 3) * max(0, 1 - (y - 3) * score(report, a)), a) for u, (y, a) in rows]
        self.assertAlmostEqual(sum(pull for pull, _ in pulls), 0)
        for j, w in enumerate(report["coefficients"]):
            self.assertAlmostEqual(
                sum(pull * a[j] for pull, a in pulls), w * report["scales"][j] ** 2
            )
        loss = mean_loss(report, parts[1], lambda y, s: math.log1p(math.exp((3 - y) * s)))
        self.assertAlmostEqual(report["validation_error"], loss)
        self.assertTrue(all(row % 3 == 0 for row in report["suspects"][:20]))

    def test_every_format_gives_the_same_model(self) -> None:
        train, test = regression(60, 0), regression(20, 1)
        plain = [self.save("train", libsvm(train)), "--test", self.save("test", libsvm(test))]
        expected = self.report("lasso", *plain)
        german = "\ufeffStudy\r\n\r\n" + table(train, "abcydef").replace(",", ";").replace(".", ",")
        tabs = table(test, "fedcbay").replace(",", "\t")
        tables = [self.save("train.CSV", german), "--test", self.save("test.tsv", tabs)]
        self.assertEqual(fit_of(self.report("lasso", *tables, "--target", "y")), fit_of(expected))
        self.assertEqual(self.report("lasso", *plain, "--threads", "2"), expected)
        self.assertNotEqual(self.report("lasso", *plain, "--seed", "1"), expected)

    def test_columns_can_be_ignored(self) -> None:
        rows = regression(60, 0)
        narrow, wide = (
            self.save("a.csv", table(rows, "yab")),
            self.save("b.csv", table(rows, "fyabc")),
        )
        for arguments in (
            ["--ignore", "f", "--ignore", "5", wide],
            ["--ignore", "f", wide, "--ignore", "5"],
            ["--ignore", "f", "c", wide],
            [wide, "--ignore", "f", "c"],
            ["--ignore", "f,c", wide],
        ):
            ignoring = self.report("lasso", *arguments)
            self.assertEqual(fit_of(ignoring), fit_of(self.report("lasso", narrow)))
            self.assertEqual(ignoring["table"]["columns_left_out"], ["f", "c"])

    def test_options_settle_an_ambiguous_file(self) -> None:
        rows = regression(60, 0)
        plain = self.save("a.csv", table(rows))
        expected = fit_of(self.report("lasso", plain))
        numbered = self.save("b.csv", table(rows).replace("y,a,b,c,d,e,f", "0,1,2,3,4,5,6"))
        self.assert_refused("header option", "lasso", numbered)
        self.assertEqual(fit_of(self.report("lasso", "--header", numbered)), expected)
        self.assertIn("61 rows", self.tune("lasso", numbered, "--no-header").stdout)
        self.assert_refused("decimal mark is ','", "lasso", plain, "--decimal-mark", ",")
        from_zero = self.save("c", re.sub(r"(\d):", lambda m: f"{int(m[1]) - 1}:", libsvm(rows)))
        self.assertEqual(fit_of(self.report("lasso", from_zero, "--zero-based")), expected)

    def test_folds_without_a_shuffle_ignore_the_seed(self) -> None:
        folds = ["lasso", self.save("train", libsvm(regression(60, 0))), "--no-shuffle"]
        self.assertEqual(self.report(*folds), self.report(*folds, "--seed", "1"))
        self.assertNotEqual(self.report(*folds), self.report(*folds, "--folds", "3"))

    def test_a_test_file_may_be_narrower_or_wider(self) -> None:
        train = self.save("train", libsvm(regression(60, 0)))
        for width in (3, 9):
            rows = regression(20, 1, width)
            report = self.report("lasso", train, "--test", self.save("test", libsvm(rows)))
            self.assertEqual(len(report["coefficients"]), 6)
            self.assertAlmostEqual(report["test_error"], mean_loss(report, rows, half_square))

    def test_the_report_counts_repairs_and_disowns_an_optimistic_error(self) -> None:
        rows = shoppers(100, 0)
        rows[1][4] = "?"
        train = self.save("train.csv", as_csv(rows))
        text = self.tune("svm", train, "--target", "buys", "--ignore", "id").stdout
        for part in ("town (3 levels)", "10 in income", "1 row with no response", "optimistic"):
            self.assertIn(part, text)
        self.assertNotIn("optimistic", self.tune("lasso", "--demo").stdout)
        self.assertTrue(
            self.report("lasso", "--demo", "--per-feature")["validation_error_is_optimistic"]
        )

    def test_standardized_fits_do_not_depend_on_units(self) -> None:
        rows = regression(80, 0)
        rescaled = [(y, [1000 * a[0] + 7, *a[1:]]) for y, a in rows]
        one, other = (
            self.report("lasso", self.save("a.csv", table(data)), "--standardize")
            for data in (rows, rescaled)
        )
        self.assertAlmostEqual(one["scales"][0], statistics.pstdev(a[0] for _, a in rows))
        for (_, a), (_, b) in zip(rows, rescaled, strict=True):
            self.assertAlmostEqual(score(one, a), score(other, b), places=4)

    def test_suspects_and_groups_follow_the_file(self) -> None:
        rows = shoppers(120, 0)
        full = self.fit_shoppers(rows, "--standardize", model="clean")
        gapped = [rows[0], ["#1", "Ayr", "1", "1", ""], *rows[1:]]
        report = self.fit_shoppers(gapped, "--standardize", model="clean")
        self.assertEqual(report["suspects"], [row + 1 for row in full["suspects"]])
        self.assertEqual(
            report["hyperparameters"]["weights"], [0, *full["hyperparameters"]["weights"]]
        )
        grouped = self.fit_shoppers(shoppers(120, 0, ("0", "1")), "--group-size", "1", model="sgl")
        self.assertEqual(len(grouped["hyperparameters"]["group_lambda"]), 3)

    def test_bad_tables_name_their_cause(self) -> None:
        rows = shoppers(50, 0)
        train = self.save("train.csv", as_csv(rows))
        self.assert_refused(
            "(id) is text, and nearly all distinct", "svm", train, "--target", "buys"
        )
        self.assert_refused(
            "'town' must have two classes", "svm", train, "--target", "town", "--ignore", "id"
        )
        self.assert_refused("--ignore", "svm", train, "--target", "buys")
        self.assert_refused("needs numbers", "lasso", train, "--target", "buys", "--ignore", "id")
        numbered = self.save("a.csv", as_csv(rows).replace("#", ""))
        self.assert_refused("looks like a row number", "lasso", numbered)
        text = as_csv(rows)
        for cause, contents in [
            ("gzip", gzip.compress(text.encode())),
            ("UTF-16", text.encode("utf-16")),
        ]:
            (self.folder / "saved").write_bytes(contents)
            self.assert_refused(cause, "svm", str(self.folder / "saved"))

    def test_whole_numbers_are_decimal(self) -> None:
        self.assertIn("10 folds", self.tune("lasso", "--demo", "--folds", "010").stdout)
        demo = ["sgl", "--demo", "--max-iterations", "1"]
        self.assertEqual(
            self.report(*demo, "--seed", "010", "--group-size", "010"),
            self.report(*demo, "--seed", "10", "--group-size", "10"),
        )
        for option, value in [("--folds", "0x5"), ("--seed", "-1"), ("--threads", "1.5")]:
            self.assert_refused("not a whole number", "lasso", "--demo", option, value)

    def test_a_constant_classifier_is_called_one(self) -> None:
        rows = [(float(k % 10 < 3), a) for k, (_, a) in enumerate(regression(300, 0))]
        train = self.save("a.csv", table(rows))
        self.assertIn("predicts one class, '0.0'", self.tune("svm", train).stdout)
        self.assertEqual(self.report("svm", train)["coefficients"], [0] * 6)

    def test_help_and_demos(self) -> None:
        self.assertIn("Exit code", self.tune("--help").stdout)
        self.assertIn("--w-max", self.tune("svm", "--help").stdout)
        for model in ("svm", "lasso", "sgl", "clean"):
            self.assertRegex(self.tune(model, "--demo").stdout, r"\ntest error +\d")

    def test_bad_arguments_and_files_name_their_cause(self) -> None:
        good = self.save("good", libsvm(classification(20, 0)))
        self.assert_refused("FILE", "svm")
        self.assert_refused("--solver", "svm", good, "--solver", "gaffa")
        self.assert_refused("excludes", "svm", good, "--folds", "3", "--validation", good)
        self.assert_refused("only 20 rows", "svm", good, "--folds", "21")
        self.assert_refused("need a table", "svm", good, "--target", "y")
        self.assert_refused("--group-size or --groups", "sgl", good)
        self.assert_refused("missing: cannot be read", "svm", str(self.folder / "missing"))
        self.assert_refused("a: line 2", "svm", self.save("a", "1 1:1\n2 1:nan\n"))
        self.assert_refused("only one: 1", "svm", self.save("a", "1 1:1\n" * 9))
        self.assert_refused("three", "clean", self.save("a", "1 1:1\n2 1:2\n3 1:3\n" * 3))
        self.assert_refused(
            "a: line 1: the label is 1", "svm", good, "--test", self.save("a", "1 1:1")
        )
        self.assert_refused("has 2 columns", "svm", good, "--test", self.save("a.csv", "2,1"))
        for groups, cause in [("1 1 2", "has 3 group"), ("1 x", "'x'"), ("1 2 3\n4 5 6", "seems")]:
            self.assert_refused(cause, "sgl", good, "--groups", self.save("a", groups))

    def test_reports_name_the_stages_and_no_certificate(self) -> None:
        for model in ("svm", "lasso", "sgl", "clean"):
            report = self.report(model, "--demo")
            self.assertIn(report["found_by"], [stage["name"] for stage in report["stages"][:-1]])
            self.assertEqual(report["stages"][-1]["validation_error"], report["validation_error"])
            text = self.tune(model, "--demo").stdout
            self.assertRegex(text, f"found by +{report['found_by']}")
            self.assertNotIn("certif", text + json.dumps(report))

    def test_no_model_is_exit_code_1(self) -> None:
        huge = self.save("huge", "1 1:1e300\n2 1:-1e300\n" * 9)
        run = self.tune("clean", huge, "--json", code=1)
        self.assertIn("no model", run.stderr)
        self.assertIsNone(json.loads(run.stdout)["coefficients"])

    def test_ctrl_c_on_a_terminal_returns_the_best_model_so_far(self) -> None:
        train = self.save("train", libsvm(classification(3000, 0, 40)))
        for model in ("svm", "clean"):
            screen, terminal = pty.openpty()
            self.addCleanup(os.close, screen)
            command = [PROGRAM, model, train, "--folds", "10", "--tolerance", "1e-14", "--json"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal) as process:
                os.close(terminal)
                self.assertIn(b"validation error", os.read(screen, 1000))
                process.send_signal(signal.SIGINT)
                report = json.loads(process.communicate(timeout=60)[0])
            self.assertEqual((process.returncode, report["status"]), (0, "stopped"))
            self.assertEqual(len(report["coefficients"]), 40)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
