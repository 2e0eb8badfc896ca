package workload

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// maxTimeLimit is the longest time limit. A longer activeDeadlineSeconds counts as none.
const maxTimeLimit = 10 * 365 * 24 * time.Hour

// timeLimits is what one pod and its owners say about how long it may run. A limit of 0 is none.
type timeLimits struct {
	// annotation and podDeadline count from the pod's start.
	annotation, podDeadline time.Duration
	// jobDeadline counts from jobStart, which is the zero time if the Job has not started.
	jobDeadline time.Duration
	jobStart    time.Time
}

// timeLimitsOf returns the other limits even if the annotation cannot be read.
func timeLimitsOf(pod *pb.Fact, owners []*pb.Fact) (l timeLimits, err error) {
	text := pod.Annotations[TimeLimitKey]
	l.podDeadline = deadline(pod.GetPod().GetSpec().GetActiveDeadlineSeconds())
	for _, owner := range owners {
		text = cmp.Or(text, owner.Annotations[TimeLimitKey])
		if job := owner.GetWorkload(); owner.Uid == fact.Controller(pod).GetUid() {
			l.jobDeadline = deadline(job.GetActiveDeadlineSeconds())
			if job.GetStartTime() != nil {
				l.jobStart = job.StartTime.AsTime()
			}
			if job.GetOutlastsPodDeadline() {
				l.podDeadline = 0
			}
		}
	}
	l.annotation, err = parseTimeLimit(text)
	return l, err
}

func deadline(seconds int64) time.Duration {
	if seconds <= 0 || seconds > int64(maxTimeLimit/time.Second) {
		return 0
	}
	return time.Duration(seconds) * time.Second
}

// parseTimeLimit reads a duration, or a number of seconds as activeDeadlineSeconds takes.
func parseTimeLimit(text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	limit, _ := time.ParseDuration(text) // 0 is refused below
	if seconds, err := strconv.ParseInt(text, 10, 64); err == nil {
		limit = deadline(seconds)
	}
	if limit < time.Second || limit > maxTimeLimit {
		return 0, fmt.Errorf("annotation %s: %.64q is not a duration from 1s to 10 years, such as 90m or 48h", TimeLimitKey, text)
	}
	return limit, nil
}

// shortest returns the least of the limits that are set, or 0.
func shortest(limits ...time.Duration) (least time.Duration) {
	for _, limit := range limits {
		if limit > 0 && (least == 0 || limit < least) {
			least = limit
		}
	}
	return least
}

// TimeLimitOf returns the longest that a pod with some owners, nearest first, may run. It is 0 if they do not say.
func TimeLimitOf(pod *pb.Fact, owners []*pb.Fact) time.Duration {
	l, _ := timeLimitsOf(pod, owners) // its gang reports a bad annotation
	return shortest(l.annotation, l.podDeadline, l.jobDeadline)
}

// EndOf returns when a pod that starts at some time reaches its time limit, or the zero time if it has none.
func (o *Objects) EndOf(pod *pb.Fact, start time.Time) time.Time {
	l, _ := timeLimitsOf(pod, o.ownersOf(pod).objects) // its gang reports a bad annotation
	if l.jobDeadline > 0 && !l.jobStart.IsZero() {
		jobEnd := l.jobStart.Add(l.jobDeadline)
		if own := shortest(l.annotation, l.podDeadline); own == 0 || jobEnd.Before(start.Add(own)) {
			return jobEnd
		}
	}
	if limit := shortest(l.annotation, l.podDeadline, l.jobDeadline); limit > 0 {
		return start.Add(limit)
	}
	return time.Time{}
}

// SameTimeLimit reports whether two versions of an owner, either of which may be nil, give its pods the same limits.
func SameTimeLimit(a, b *pb.Fact) bool {
	x, y := a.GetWorkload(), b.GetWorkload()
	return a.GetAnnotations()[TimeLimitKey] == b.GetAnnotations()[TimeLimitKey] &&
		x.GetActiveDeadlineSeconds() == y.GetActiveDeadlineSeconds() && x.GetOutlastsPodDeadline() == y.GetOutlastsPodDeadline() &&
		x.GetStartTime().GetSeconds() == y.GetStartTime().GetSeconds()
}

// timeLimit returns the longest limit among the gang's pods, or 0 if one of them has none. In a gang
// whose pods are created in stages, the later ones start late, so only the annotation counts.
func (g *Group) timeLimit() (longest time.Duration, err error) {
	pods, staged, unlimited := g.pods, g.staged(), false
	if staged {
		pods = g.expectedPods()
	}
	for _, pod := range pods {
		l, err := timeLimitsOf(pod, g.objects.ownersOf(pod).objects)
		if err != nil {
			return 0, err
		}
		limit := l.annotation
		if !staged {
			limit = shortest(limit, l.podDeadline, l.jobDeadline)
		}
		longest, unlimited = max(longest, limit), unlimited || limit == 0
	}
	if unlimited {
		return 0, nil
	}
	return longest, nil
}
