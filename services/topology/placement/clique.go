package placement

import (
	"slices"
	"strconv"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// cliqueLevel is the nodes of one NVLink domain.
var cliqueLevel = workload.Level{Name: "nvidia.com/gpu.clique"}

const noCliqueWarning = "the pods claim an IMEX channel, but no node has the label nvidia.com/gpu.clique, so they are not kept in one NVLink domain"

// channelUsers is what one gang says of its pods that claim an IMEX channel. They exchange memory
// over NVLink, so they need one clique, though nothing in Kubernetes or the driver keeps them to it.
type channelUsers struct {
	count int
	// namesClique is set if the gang has the clique among its levels, requires if it requires any
	// level but the node, and prefers if it prefers any.
	namesClique, requires, prefers bool
	// byDefault is set if those levels are its namespace's. The gang then requires nothing itself.
	byDefault bool
	// clique is that of the survivors. If they are not in one, apart is set: no repair could
	// then succeed within one.
	clique string
	apart  bool
}

func (u *channelUsers) note(levels workload.Levels) {
	u.namesClique = u.namesClique || levels.Required == cliqueLevel || levels.Preferred == cliqueLevel
	u.requires = u.requires || levels.Required.IsSet() && levels.Required != workload.NodeLevel && !u.byDefault
	u.prefers = u.prefers || levels.Preferred.IsSet()
}

func (u *channelUsers) confined() bool {
	return u.count > 0 && !u.namesClique && !u.requires && !u.apart
}

// withClique returns a gang with its channel users in one clique, unless it has levels that say otherwise.
func (s *Snapshot) withClique(gang *workload.Gang) (_ *workload.Gang, warning string) {
	claimsChannel := s.channelTest()
	byOrigin := s.findChannelUsers(gang, claimsChannel)
	switch {
	case byOrigin == nil:
		return gang, ""
	case !s.resolve(cliqueLevel).known():
		return gang, noCliqueWarning
	}
	if u := byOrigin[0]; u != nil && u.count == gang.Size() && (!u.byDefault || !gang.Required.IsSet()) {
		adjusted := *gang
		if u.confined() && !gang.Required.IsSet() {
			adjusted.Required = cliqueLevel
		} else if u.requires && !u.namesClique && gang.Required.IsSet() && !gang.Preferred.IsSet() {
			adjusted.Preferred = cliqueLevel
		}
		return &adjusted, ""
	}
	return gang.Enclosed(func(role *workload.Role, m *workload.Member) []workload.Subgroup {
		clique := workload.Subgroup{Name: "NVLink clique " + strconv.Itoa(m.Origin)}
		switch u := byOrigin[m.Origin]; {
		case !claimsChannel(m) && !tiedToOthers(role, m):
			return nil
		case u.confined():
			clique.Required = cliqueLevel
		case u.count > 0 && u.requires && gang.Required.IsSet() && !u.namesClique && !u.prefers:
			clique.Preferred = cliqueLevel
		default:
			return nil
		}
		return []workload.Subgroup{clique}
	}), ""
}

// channelTest returns a function that is quick for neighbours with one spec.
func (s *Snapshot) channelTest() func(*workload.Member) bool {
	var last *pb.PodSpec
	var claims bool
	return func(m *workload.Member) bool {
		if m.Spec != last {
			last, claims = m.Spec, filters.ClaimsDeviceClass(s.State(), &m.Pod, workload.IMEXChannelClass)
		}
		return claims
	}
}

// findChannelUsers is by the members' origin. It is nil if none claims a channel.
func (s *Snapshot) findChannelUsers(gang *workload.Gang, claimsChannel func(*workload.Member) bool) map[int]*channelUsers {
	anyClaims := func(role workload.Role) bool {
		for i := range role.Members {
			if claimsChannel(&role.Members[i]) {
				return true
			}
		}
		return false
	}
	if !slices.ContainsFunc(gang.Roles, anyClaims) {
		return nil
	}
	byOrigin := map[int]*channelUsers{}
	for _, role := range gang.Roles {
		for i := range role.Members {
			m := &role.Members[i]
			u := byOrigin[m.Origin]
			if u == nil {
				u = &channelUsers{byDefault: m.DefaultLevels}
				u.note(gang.Levels)
				byOrigin[m.Origin] = u
			}
			u.note(role.Levels)
			for _, slice := range role.Slices {
				u.note(slice.Levels)
			}
			for _, subgroup := range m.Subgroups {
				u.note(subgroup.Levels)
			}
			if claimsChannel(m) {
				s.addChannelUser(u, m)
			}
		}
	}
	return byOrigin
}

func (s *Snapshot) addChannelUser(u *channelUsers, m *workload.Member) {
	u.count++
	if m.Node == "" || s.State().Node(m.Node) == nil {
		return
	}
	clique, labelled := level{Level: cliqueLevel}.labelValue(s.State().Node(m.Node))
	u.apart, u.clique = u.apart || !labelled || u.clique != "" && u.clique != clique, clique
}

// tiedToOthers reports whether a member must stay with others, and so cannot be left outside their clique.
func tiedToOthers(role *workload.Role, m *workload.Member) bool {
	return role.Required.IsSet() || len(role.Slices) > 0 || slices.ContainsFunc(m.Subgroups, func(s workload.Subgroup) bool { return s.Required.IsSet() })
}
