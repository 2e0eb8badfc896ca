package web

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/vanguard"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/isoline-project/isoline/internal/rpc"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// bodyTimeout bounds the time that a caller, who may have no credential, takes to send a request.
const bodyTimeout = time.Minute

// handleAPI serves each method of Isoline's services, but not the agents' streams, as
// POST /SERVICE/METHOD. Requests and replies are plain JSON, which is Connect's protocol
// for a unary call. Vanguard turns that into gRPC.
func handleAPI(mux *http.ServeMux, server *grpc.Server) error {
	var services []*vanguard.Service
	var methods []protoreflect.MethodDescriptor
	for name := range server.GetServiceInfo() {
		if !strings.HasPrefix(name, "isoline.") || name == pb.AgentService_ServiceDesc.ServiceName {
			continue
		}
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
		if err != nil {
			return fmt.Errorf("serve %s over HTTP: %w", name, err)
		}
		service := found.(protoreflect.ServiceDescriptor)
		services = append(services, vanguard.NewServiceWithSchema(service, server))
		for i := range service.Methods().Len() {
			methods = append(methods, service.Methods().Get(i))
		}
	}
	transcoder, err := vanguard.NewTranscoder(services,
		vanguard.WithCodec(func(vanguard.TypeResolver) vanguard.Codec {
			return &vanguard.JSONCodec{MarshalOptions: protojson.MarshalOptions{EmitDefaultValues: true}} // as `-o json` prints
		}),
		vanguard.WithDefaultServiceOptions(
			vanguard.WithTargetProtocols(vanguard.ProtocolGRPC),
			vanguard.WithTargetCodecs(vanguard.CodecProto),
			vanguard.WithNoTargetCompression()))
	if err != nil {
		return fmt.Errorf("serve the API over HTTP: %w", err)
	}
	for _, m := range methods {
		request, err := protoregistry.GlobalTypes.FindMessageByName(m.Input().FullName())
		if err != nil {
			return fmt.Errorf("serve %s over HTTP: %w", m.FullName(), err)
		}
		mux.Handle(fmt.Sprintf("POST /%s/%s", m.Parent().FullName(), m.Name()), method{request, m.IsStreamingServer(), transcoder})
	}
	return nil
}

// method serves one RPC.
type method struct {
	request    protoreflect.MessageType
	streams    bool
	transcoder http.Handler
}

func (m method) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	// Another site's page cannot send this type without asking first, and is never told yes.
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		refuse(w, http.StatusUnsupportedMediaType, "invalid_argument", "send the request with Content-Type: application/json")
		return
	}
	body, err := readBody(w, r)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		refuse(w, http.StatusRequestEntityTooLarge, "resource_exhausted", fmt.Sprintf("a request may have at most %d MiB", rpc.MaxRequestBytes>>20))
		return
	} else if err == nil {
		err = checkJSON(body, m.request.New().Interface())
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, "invalid_argument", err.Error())
		return
	}

	r = r.Clone(r.Context())
	if m.streams {
		r.Header.Set("Content-Type", "application/connect+json")
		r.Header.Del("Connect-Accept-Encoding")
		body, w = envelop(body), &lineWriter{ResponseWriter: w}
	} else {
		r.Header.Set("Content-Type", "application/json")
		r.Header.Set("Connect-Protocol-Version", "1")
		if acceptsGzip(r) {
			packed := newGzipWriter(w)
			defer packed.close()
			w = packed
		}
	}
	r.Header.Del("Accept-Encoding")
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	m.transcoder.ServeHTTP(w, r)
}

// readBody drops a byte order mark, and takes no body for an empty request.
func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout)) // every writer of net/http's can
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, rpc.MaxRequestBytes))
	if err != nil {
		return nil, err
	}
	_ = control.SetReadDeadline(time.Time{})
	if body = bytes.TrimPrefix(body, []byte("\ufeff")); len(bytes.TrimSpace(body)) == 0 {
		return []byte("{}"), nil
	}
	return body, nil
}

// refuse answers in the form that the transcoder gives to the server's errors.
func refuse(w http.ResponseWriter, httpStatus int, code, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(httpStatus)
	_ = json.NewEncoder(w).Encode(struct { // the caller may have gone
		Code    string `json:"code"`
		Message string `json:"message"`
	}{code, message})
}
