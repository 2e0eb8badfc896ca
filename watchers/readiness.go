package watchers

import pb "github.com/isoline-project/isoline/proto/isoline/v1"

// nodeAger returns nil unless the settings limit the age of heartbeats.
func nodeAger(*pb.Settings) ager { return nil }
