package ufm

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	portsPath     = "/ufmRest/resources/ports"
	maxReplyBytes = 100 << 20
	caKey         = "ca.crt"
)

// Poll asks UFM for its ports once. It uses no proxy and follows no redirect, so the
// login in the Secret goes to the endpoint alone. The timeout covers the whole reply.
func Poll(ctx context.Context, config Config, secret *corev1.Secret, timeout time.Duration) (*pb.Fabric, error) {
	// A Secret made from a file often ends in a line break.
	value := func(key string) string { return strings.TrimRight(string(secret.Data[key]), "\r\n") }
	username, password := value(corev1.BasicAuthUsernameKey), value(corev1.BasicAuthPasswordKey)
	if username == "" || password == "" {
		return nil, fmt.Errorf("the Secret %s needs the keys username and password", config.Secret)
	}
	trust := &tls.Config{InsecureSkipVerify: config.InsecureSkipVerify}
	if bundle := secret.Data[caKey]; len(bundle) > 0 && !config.InsecureSkipVerify {
		if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM(bundle) {
			return nil, fmt.Errorf("%s in the Secret %s holds no PEM certificate", caKey, config.Secret)
		}
	}

	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, config.Endpoint+portsPath, nil)
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(username, password)
	request.Header.Set("Accept", "application/json")

	fabric, err := fetch(&http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}, request)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the reply did not finish within %s", timeout)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", config.Endpoint, err)
	}
	return fabric, nil
}

func fetch(transport http.RoundTripper, request *http.Request) (*pb.Fabric, error) {
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, explain(err)
	}
	defer response.Body.Close()
	if code := response.StatusCode; code != http.StatusOK {
		return nil, fmt.Errorf("status %d %s", code, http.StatusText(code))
	}
	return readPorts(http.MaxBytesReader(nil, response.Body, maxReplyBytes))
}

// explain passes on only errors that cannot quote a reply, as a reply may echo the
// login. It also drops local port numbers, so that a lasting fault reads the same.
func explain(err error) error {
	if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		if invalid, ok := errors.AsType[x509.CertificateInvalidError](cause); ok && invalid.Reason == x509.Expired {
			return errors.New("its certificate has expired or is not yet valid")
		}
		return fmt.Errorf("%w; put its CA in the Secret as %s", cause.Err, caKey)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return errors.New("it does not speak TLS")
	}
	if cause, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("cannot look up %s", cause.Name)
	}
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return cause.Err
	}
	return errors.New("the reply is cut short or is not HTTP")
}
