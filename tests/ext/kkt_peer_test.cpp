#include "benchmarks/suite/kkt_peer.hpp"

#include "benchmarks/bolib/bolib.hpp"
#include "benchmarks/suite/calamai_vicente.hpp"
#include "support/catch.hpp"

TEST_CASE("The peer solves linear, curved and generated problems") {
  for (const auto& instance :
       {suite::bolib("Bard1984a"), suite::bolib("Colson2002BIPA5"), suite::calamai_vicente(8, 1)}) {
    suite::KktPeer peer(instance, suite::KktPeer::Barrier::Monotone);
    const auto run = [&] { return peer.solve(instance.x0, instance.y0); };
    CAPTURE(instance.name);
    CHECK(suite::timed_trial(instance, 0, run).solved());
  }
}
