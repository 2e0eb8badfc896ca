package fact

import (
	"slices"
	"strconv"

	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// DeviceAttributes gives a device's attributes as text. It leaves out those that are lists.
func DeviceAttributes(d *pb.Device) map[string]string {
	texts := make(map[string]string, len(d.Attributes))
	for _, a := range d.Attributes {
		switch value := a.Value.(type) {
		case *pb.DeviceAttribute_StringValue:
			texts[a.Name] = value.StringValue
		case *pb.DeviceAttribute_VersionValue:
			texts[a.Name] = value.VersionValue
		case *pb.DeviceAttribute_IntValue:
			texts[a.Name] = strconv.FormatInt(value.IntValue, 10)
		case *pb.DeviceAttribute_BoolValue:
			texts[a.Name] = strconv.FormatBool(value.BoolValue)
		}
	}
	return texts
}

// DeviceCapacity gives a device's capacities as Kubernetes quantities.
func DeviceCapacity(d *pb.Device) map[string]string {
	texts := make(map[string]string, len(d.Capacity))
	for _, c := range d.Capacity {
		texts[c.Name] = c.Value
	}
	return texts
}

// Consumer gives a pod's name, and any other consumer of a claim as RESOURCE.GROUP/NAME.
func Consumer(c *pb.ClaimConsumer) string {
	if c.Resource == "" {
		return c.Name
	}
	return c.Resource + "/" + c.Name
}

func deviceDescriptor() protoreflect.MessageDescriptor {
	return (*pb.Device)(nil).ProtoReflect().Descriptor()
}

// diffDevices names the devices that came and went, and compares the others field by field.
func diffDevices(path string, a, b protoreflect.List) (changes []*pb.FieldChange) {
	name := func(v protoreflect.Value) string { return v.Message().Interface().(*pb.Device).GetName() }
	var before, after []string
	old := map[string]protoreflect.Message{}
	for i := range a.Len() {
		before, old[name(a.Get(i))] = append(before, name(a.Get(i))), a.Get(i).Message()
	}
	for i := range b.Len() {
		after = append(after, name(b.Get(i)))
		if was := old[after[i]]; was != nil {
			changes = append(changes, diffMessages(path+"["+after[i]+"].", was, b.Get(i).Message())...)
		}
	}
	if !slices.Equal(before, after) {
		changes = append(changes, diffLists(path, before, after))
	}
	return changes
}
