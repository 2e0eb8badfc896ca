package writer

import pb "github.com/isoline-project/isoline/proto/isoline/v1"

func renderReadiness(*pb.Intent) (write, error) { return write{}, errUnknown }
