package cli

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/spf13/pflag"

	"github.com/isoline-project/isoline/internal/rpc"
)

// side is which end of a connection a command is.
type side int

const (
	asClient side = iota
	asAgent
	asServer
	asWebhook
)

func bindTransport(flags *pflag.FlagSet, t *rpc.Transport, as side) {
	flags.BoolVar(&t.Insecure, "insecure", false, "allow connections without TLS to or from other machines")
	flags.StringVar(&t.Files.Dir, "tls-dir", "", "use TLS, with ca.crt, tls.crt and tls.key from this `FOLDER`")
	flags.StringVar(&t.Files.CA, "tls-ca", "", "`FILE` of the certificate authorities to trust")
	flags.StringVar(&t.Files.Cert, "tls-cert", "", "`FILE` of the certificate to present")
	flags.StringVar(&t.Files.Key, "tls-key", "", "`FILE` of that certificate's key")
	if as == asWebhook {
		return
	}
	if as == asServer {
		flags.StringVar(&t.Files.ReaderTokens, "reader-tokens", "", "`FILE` of the bearer tokens that may ask questions, one on each line")
		flags.StringVar(&t.Files.KarmadaCA, "karmada-ca", "", "`FILE` of an authority whose clients may call the Karmada estimator, and nothing else")
		return
	}
	flags.StringVar(&t.ServerName, "tls-server-name", "", "the `NAME` to expect in the service's certificate (default: the host of --server)")
	if as == asClient {
		flags.StringVar(&t.Files.Token, "token-file", "", "use TLS, and send the bearer token in this `FILE`")
	}
}

// loadCredentials reads what the flags name, and checks that it is enough for this side.
func (p *process) loadCredentials(as side) error {
	keys, err := p.transport.Load(p.Log)
	if err != nil || keys == nil {
		return err
	}
	cert := keys.Certificate()
	switch {
	case cert == nil:
		return errors.New("TLS needs a certificate: give --tls-dir, or --tls-cert and --tls-key; `isoline certs` makes them")
	case as == asServer && !keys.HasCA():
		return errors.New("TLS needs --tls-ca, so that the certificates of clients can be verified")
	case (as == asServer || as == asWebhook) && len(cert.DNSNames)+len(cert.IPAddresses) == 0:
		return errors.New("the certificate names no host, so it is not a server's; make one with `isoline certs server`")
	}
	promauto.With(p.Registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "isoline_certificate_expiry_timestamp_seconds", Help: "When the process's own certificate ends.",
	}, func() float64 { return float64(keys.Certificate().NotAfter.Unix()) })
	return nil
}
