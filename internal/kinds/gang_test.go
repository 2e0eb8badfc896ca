package kinds

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestJobWantsFewerPodsAsItsWorkRunsOut(t *testing.T) {
	for _, c := range []struct {
		succeeded int32
		failed    string
		spent     int32
	}{{0, "", 0}, {6, "", 0}, {7, "", 1}, {4, "0,3-5", 2}, {10, "", 4}} {
		f := &pb.Fact{}
		job(&batchv1.Job{
			Spec:   batchv1.JobSpec{Parallelism: new(int32(4)), Completions: new(int32(10))},
			Status: batchv1.JobStatus{Succeeded: c.succeeded, FailedIndexes: &c.failed},
		}, f)
		if w := f.GetWorkload(); w.GetReplicas() != 4 || w.Spent != c.spent {
			t.Errorf("%d succeeded, %q failed: got %v, want 4 replicas of which %d are spent", c.succeeded, c.failed, w, c.spent)
		}
	}
}
