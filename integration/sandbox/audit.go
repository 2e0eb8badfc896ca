package sandbox

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"time"
)

const (
	auditLogFile    = "audit.jsonl"
	auditPolicyFile = "audit-policy.yaml"
	auditPolicy     = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules:
- {level: None, users: ["system:apiserver", ` + controlPlaneUser + `]}
- {level: None, nonResourceURLs: ["*"]}
- {level: Metadata}
`
)

// Request is one finished request for a resource, as the API server audited it.
type Request struct {
	Verb                  string // create, update, patch, delete, deletecollection, get, list or watch
	Resource, Subresource string
	Namespace, Name       string
	Code                  int // HTTP status
	Received              time.Time
}

// String reads like "patch hypernodes/rack-1/status 200".
func (r Request) String() string {
	return fmt.Sprintf("%s %s %d", r.Verb, path.Join(r.Resource, r.Namespace, r.Name, r.Subresource), r.Code)
}

// Writes returns the user's mutating requests, refused ones too, in the order they
// finished. The list only grows, so slice it at an earlier length for what is new. A write
// can be seen by a watch a moment before it is listed here.
func (s *Sandbox) Writes(user string) ([]Request, error) {
	all, err := s.Requests(user)
	return slices.DeleteFunc(all, func(r Request) bool { return slices.Contains(Read, r.Verb) }), err
}

// Requests is like Writes, with reads. A watch is listed once it has ended.
func (s *Sandbox) Requests(user string) ([]Request, error) {
	log, err := os.ReadFile(s.path(auditLogFile))
	if err != nil {
		return nil, err
	}
	var requests []Request
	for line := range bytes.Lines(log) {
		if !bytes.HasSuffix(line, []byte("\n")) || !bytes.Contains(line, []byte(user)) {
			continue // Still being written, or not worth decoding.
		}
		var e struct {
			Verb                     string
			User                     struct{ Username string }
			ObjectRef                struct{ Resource, Subresource, Namespace, Name string }
			ResponseStatus           struct{ Code int }
			RequestReceivedTimestamp time.Time
		}
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, fmt.Errorf("read the audit log: %w", err)
		}
		if e.User.Username == user {
			requests = append(requests, Request{
				Verb: e.Verb, Resource: e.ObjectRef.Resource, Subresource: e.ObjectRef.Subresource,
				Namespace: e.ObjectRef.Namespace, Name: e.ObjectRef.Name,
				Code: e.ResponseStatus.Code, Received: e.RequestReceivedTimestamp,
			})
		}
	}
	return requests, nil
}
