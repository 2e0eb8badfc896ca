package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

const (
	superusers       = "system:masters"
	controlPlaneUser = "sandbox-control-plane"
)

// User is an identity at one sandbox's API server.
type User struct {
	Name string
	// Config has no rate limit.
	Config *rest.Config
	// Kubeconfig is the path of a self-contained file whose only context is "sandbox".
	Kubeconfig string
}

// WriteKubeconfig writes one file with a context for each user, under the name of its key.
func WriteKubeconfig(path, current string, users map[string]User) error {
	merged := api.NewConfig()
	merged.CurrentContext = current
	for name, user := range users {
		own, err := clientcmd.LoadFromFile(user.Kubeconfig)
		if err != nil {
			return err
		}
		only := own.Contexts[own.CurrentContext]
		merged.Clusters[name], merged.AuthInfos[name] = own.Clusters[only.Cluster], own.AuthInfos[only.AuthInfo]
		merged.Contexts[name] = &api.Context{Cluster: name, AuthInfo: name}
	}
	return clientcmd.WriteToFile(*merged, path)
}

// Rule allows verbs on resources of any API group. "*" is every resource.
func Rule(verbs []string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: resources, Verbs: verbs}
}

// Verbs for [Rule].
var (
	Read      = []string{"get", "list", "watch"}
	ReadWrite = []string{"get", "list", "watch", "create", "update", "patch", "delete"}
)

// Grant lets a user do, in every namespace, what rules allow and no more. It returns once
// that is enforced. Granting again replaces the rules, also for credentials already out.
func (s *Sandbox) Grant(ctx context.Context, name string, rules ...rbacv1.PolicyRule) (User, error) {
	// The authorizer has caught up once it allows this path, which no earlier grant did.
	marker := "/sandbox/" + rand.Text()
	meta := metav1.ObjectMeta{Name: "sandbox:" + name}
	err := s.ApplyObjects(ctx,
		&rbacv1.ClusterRole{
			ObjectMeta: meta,
			Rules:      append(slices.Clone(rules), rbacv1.PolicyRule{NonResourceURLs: []string{marker}, Verbs: []string{"get"}}),
		},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: meta,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name},
			Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}},
		})
	if err != nil {
		return User{}, err
	}
	question := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: name, NonResourceAttributes: &authorizationv1.NonResourceAttributes{Path: marker, Verb: "get"},
	}}
	err = poll(ctx, "the rules of "+name, func(ctx context.Context) error {
		answer, err := s.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
		if err == nil && !answer.Status.Allowed {
			return errors.New("not yet enforced")
		}
		return err
	})
	if err != nil {
		return User{}, err
	}
	return s.identity(name, s.Address())
}

// Via returns credentials for the named user that reach the API server through a proxy.
// It grants nothing. Name a ServiceAccount as "system:serviceaccount:NAMESPACE:NAME".
func (s *Sandbox) Via(proxy *Proxy, name string) (User, error) {
	if name == Admin {
		return s.identity(name, proxy.Address(), superusers)
	}
	return s.identity(name, proxy.Address())
}

func (s *Sandbox) identity(name, address string, groups ...string) (User, error) {
	certPEM, keyPEM, err := s.ca.issue(name, groups...)
	if err != nil {
		return User{}, fmt.Errorf("issue a certificate to %s: %w", name, err)
	}
	config := api.Config{
		Clusters:       map[string]*api.Cluster{"sandbox": {Server: "https://" + address, CertificateAuthorityData: s.ca.pem}},
		AuthInfos:      map[string]*api.AuthInfo{name: {ClientCertificateData: certPEM, ClientKeyData: keyPEM}},
		Contexts:       map[string]*api.Context{"sandbox": {Cluster: "sandbox", AuthInfo: name}},
		CurrentContext: "sandbox",
	}
	user := User{Name: name}
	if user.Config, err = clientcmd.NewDefaultClientConfig(config, nil).ClientConfig(); err != nil {
		return User{}, err
	}
	user.Config.QPS = -1
	file, err := os.CreateTemp(s.dir, "kubeconfig-")
	if err != nil {
		return User{}, err
	}
	user.Kubeconfig = file.Name()
	return user, errors.Join(file.Close(), clientcmd.WriteToFile(config, user.Kubeconfig))
}
