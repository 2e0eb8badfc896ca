package hypernodes

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// suffixLen is twice Volcano's five characters, which among 5,000 domains would
// collide in one cluster out of three.
const suffixLen = 10

var (
	namePattern = regexp.MustCompile(`^hypernode-(.*)-tier(\d+)(?:-(.*))?$`)
	notInName   = regexp.MustCompile(`[^a-z0-9.-]`)
)

// objectName is the parts of a name of the label source: hypernode-<stem>-tier<tier>-<suffix>.
type objectName struct {
	stem   string
	tier   int64
	suffix string
}

func parseName(name string) (objectName, bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return objectName{}, false
	}
	tier, err := strconv.ParseInt(parts[2], 10, 64)
	return objectName{parts[1], tier, parts[3]}, err == nil
}

// deriveName gives a domain the same name on every replica and in every release,
// so that it can never be created twice.
func deriveName(stem string, tier int64, p place) objectName {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%d\x00%s\x00%s", stem, tier, p.key, p.value))
	return objectName{stem, tier, strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:suffixLen])}
}

func (n objectName) String() string {
	return fmt.Sprintf("hypernode-%s-tier%d-%s", n.stem, n.tier, n.suffix)
}

// adoptable reports whether a domain may keep an existing name. It may not take
// one that was derived for another domain, which would want it back.
func (n objectName) adoptable(tier int64, p place) bool {
	return n.tier == tier && (len(n.suffix) != suffixLen || n == deriveName(n.stem, tier, p))
}

// stemOf turns a hierarchy's name into a part of an object name.
func stemOf(hierarchy string) string {
	stem := notInName.ReplaceAllString(strings.ToLower(hierarchy), "-")
	if len(validation.IsDNS1123Subdomain("a-"+stem+"-a")) > 0 {
		return strings.ReplaceAll(stem, ".", "-")
	}
	return stem
}
