// Package ufm reads the InfiniBand fabric from NVIDIA's Unified Fabric Manager.
//
// No error or result of this package holds a credential, or text from a reply
// other than the names of hosts and switches.
package ufm

import (
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/internal/kinds"
)

const (
	defaultInterval = time.Hour
	// minInterval is there because Volcano takes a bare number for nanoseconds.
	minInterval = time.Second
)

// Config is the ufm entry of Volcano's ConfigMap.
type Config struct {
	// Endpoint has a scheme, and no user, query or trailing slash.
	Endpoint           string
	InsecureSkipVerify bool
	Interval           time.Duration
	Secret             types.NamespacedName
}

// ReadConfig reads the first enabled ufm entry. It returns the zero Config if there is none.
func ReadConfig(sources []kinds.VolcanoSource) (Config, error) {
	i := slices.IndexFunc(sources, func(s kinds.VolcanoSource) bool { return s.Enabled && s.Source == "ufm" })
	if i < 0 {
		return Config{}, nil
	}
	source := sources[i]

	// The decoder's errors quote values, and a password may have been typed in place of one.
	var credentials struct {
		Secret struct{ Name, Namespace string } `yaml:"secretRef"`
	}
	if source.Credentials.Decode(&credentials) != nil || credentials.Secret.Name == "" || credentials.Secret.Namespace == "" {
		return Config{}, errors.New("credentials.secretRef needs a name and a namespace")
	}
	var settings struct {
		Endpoint string    `yaml:"endpoint"`
		Insecure yaml.Node `yaml:"insecureSkipVerify"`
	}
	if source.Config.Decode(&settings) != nil || strings.TrimSpace(settings.Endpoint) == "" {
		return Config{}, errors.New("config.endpoint is missing")
	}
	endpoint, err := readEndpoint(strings.TrimSpace(settings.Endpoint))
	if err != nil {
		return Config{}, err
	}
	interval, err := readInterval(source.Interval)
	if err != nil {
		return Config{}, err
	}
	return Config{
		Endpoint: endpoint, InsecureSkipVerify: isTrue(settings.Insecure), Interval: interval,
		Secret: types.NamespacedName{Namespace: credentials.Secret.Namespace, Name: credentials.Secret.Name},
	}, nil
}

// isTrue takes a YAML 1.1 boolean, and no string that reads like one.
func isTrue(n yaml.Node) bool {
	var value bool
	return n.Style == 0 && n.Decode(&value) == nil && value
}

func readEndpoint(text string) (string, error) {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" || strings.ContainsAny(text, "?#") || strings.Contains(u.Path, "@") {
		return "", errors.New("config.endpoint is not an address such as https://ufm.example")
	}
	u.User = nil // the Secret's login is the one that counts
	return strings.TrimRight(u.String(), "/"), nil
}

func readInterval(n yaml.Node) (time.Duration, error) {
	text := "0"
	err := n.Decode(&text)
	if _, err := strconv.ParseInt(text, 10, 64); err == nil {
		text += "ns"
	}
	interval, errParse := time.ParseDuration(text)
	switch {
	case err != nil || errParse != nil:
		return 0, errors.New("interval is not a duration such as 20m")
	case interval <= 0:
		return defaultInterval, nil
	}
	return max(interval, minInterval), nil
}
