package gangs_test

import (
	"testing"
	"time"

	"github.com/isoline-project/isoline/services/topology/gangs"
)

var takesOver = says("isoline.dev/reservation", "mine")

// reserveOneNode makes the reservation that takesOver names.
func (w *world) reserveOneNode(want string) {
	w.t.Helper()
	w.settle()
	if reply, err := w.reserve(w.main, w.now, "mine", 1, 24*time.Hour); err != nil || reply.Reservation.GetPods()[0].Node != want {
		w.t.Fatalf("got %v, %v; want a reservation of %s", reply, err, want)
	}
}

func TestAGangPreemptsOnlyForWhatItsReservationLacks(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3")
	w.start("low", 1)
	w.start("mid", 1, priority(5))
	w.reserveOneNode("a3")
	w.start("urgent", 2, priority(10), takesOver)
	w.expectEvicted("low")
	w.expectOn("urgent", "a1 a3")
	w.expectNoHolds()
}

func TestAnEstimateCountsOnTheGangsReservation(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3")
	start := w.now
	w.addPod("short", on("a1"), limited("1h"))
	w.addPod("long", on("a2"), limited("9h"))
	w.reserveOneNode("a3")
	w.addJob("large", 2, takesOver)
	equal(t, "the estimate", w.estimate(t, "large-0", start), "1h0m0s")
	w.now = w.now.Add(gangs.DefaultPatience)
	equal(t, "the estimate once nodes are reserved", w.estimate(t, "large-0", start), "1h0m0s")
}

func TestAnEstimateDoesNotCountOnTheReservationOfAGangAhead(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	start := w.now
	w.addPod("running", on("a1"), limited("1h"))
	w.reserveOneNode("a2")
	w.addJob("vast", 3, takesOver)
	w.addJob("pair", 2)
	equal(t, "the estimate", w.estimate(t, "pair-0", start), "none")
}
