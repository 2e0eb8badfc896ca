package framework

import (
	"cmp"
	"slices"
	"strings"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Reason is one way in which a filter refuses a node.
type Reason struct {
	Type pb.CauseType
	// Text puts it into words; %s stands for the subject.
	Text string
	// Detail, if set, returns words to add to Text.
	Detail func(state *model.State, subject string) string
	// Temporary is set if a node is expected to get over it, as it does over a cordon.
	Temporary bool
}

// For returns the reason as the cause of a refusal. The subject is, for example, a taint.
func (r *Reason) For(subject string) Cause { return Cause{r, subject} }

// Cause is one thing that keeps a pod off a node.
type Cause struct {
	Reason  *Reason
	Subject string
}

// Proto puts the cause into words.
func (c Cause) Proto(state *model.State) *pb.Cause {
	message := strings.Replace(c.Reason.Text, "%s", c.Subject, 1)
	if c.Reason.Detail != nil {
		message += c.Reason.Detail(state, c.Subject)
	}
	return &pb.Cause{Type: c.Reason.Type, Subject: c.Subject, Message: message}
}

// Compare orders causes by type and subject.
func (c Cause) Compare(o Cause) int {
	return cmp.Or(cmp.Compare(c.Reason.Type, o.Reason.Type), cmp.Compare(c.Subject, o.Subject), cmp.Compare(c.Reason.Text, o.Reason.Text))
}

// Causes collects why one node is refused. It is nil where only the verdict is wanted.
type Causes []Cause

// Add records a cause once. It returns false, for a Check to return.
func (c *Causes) Add(cause Cause) bool {
	if c != nil && !slices.Contains(*c, cause) {
		*c = append(*c, cause)
	}
	return false
}
