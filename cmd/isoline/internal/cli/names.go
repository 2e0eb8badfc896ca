package cli

import (
	"strings"
)

// withoutKind takes "node/a", as -o name prints it, for "a". As in kubectl, the kind may be in any case, and plural.
func withoutKind(kind, text string) string {
	if word, rest, ok := strings.Cut(text, "/"); ok && rest != "" && isKind(word, kind) {
		return rest
	}
	return text
}

func nodeNames(texts []string) []string {
	return mapped(texts, func(text string) string { return withoutKind("node", text) })
}

// isKind reports whether a word names a kind, as "jobs" and "job.batch" do Job.
func isKind(word, kind string) bool {
	word, _, _ = strings.Cut(word, ".")
	return strings.EqualFold(word, kind) || strings.EqualFold(word, kind+"s")
}

func workloadName(kind, namespace, name string) string {
	return strings.ToLower(kind) + "/" + namespace + "/" + name
}

// workloadRef is NAME, KIND/NAME, NAMESPACE/NAME or KIND/NAMESPACE/NAME. The zero value stands for any workload.
type workloadRef struct {
	qualifiers []string
	name       string
}

// workloadArgument reads a command's only argument, if it has one.
func workloadArgument(args []string) workloadRef {
	if len(args) == 0 {
		return workloadRef{}
	}
	parts := strings.SplitN(args[0], "/", 3)
	return workloadRef{parts[:len(parts)-1], parts[len(parts)-1]}
}

// matches lets the kind "gang" stand for any, as in `isoline history`.
func (r workloadRef) matches(kind, namespace, name string) bool {
	hasKind := func() bool { return isKind(r.qualifiers[0], kind) || isKind(r.qualifiers[0], "gang") }
	switch len(r.qualifiers) {
	case 0:
		return r.name == "" || r.name == name
	case 1:
		return r.name == name && (hasKind() || r.qualifiers[0] == namespace)
	}
	return r.name == name && hasKind() && r.qualifiers[1] == namespace
}
