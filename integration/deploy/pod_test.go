package deploy

import (
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/internal/child"
	"github.com/isoline-project/isoline/internal/test/pgtest"
)

// pod is one pod's process. It has the pod's arguments, variables and files, but for
// what a container and a network would give: ports are moved to loopback, names are
// resolved here, mounts lie below a folder, and the ServiceAccount's token is in a kubeconfig.
type pod struct {
	*harness.Process
	corev1.PodTemplateSpec
	root      string
	addresses map[int32]string // by container port
}

func (p *pod) container() corev1.Container { return p.Spec.Containers[0] }

// address returns where a port, given by name or number, is served.
func (p *pod) address(port intstr.IntOrString) string {
	for _, declared := range p.container().Ports {
		if declared.Name == port.String() || declared.ContainerPort == port.IntVal {
			return p.addresses[declared.ContainerPort]
		}
	}
	return ""
}

// admit asks the API server whether it would create a pod.
func (r *release) admit(template corev1.PodTemplateSpec) error {
	candidate := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	candidate.Name = "candidate"
	_, err := r.Client.CoreV1().Pods(r.namespace).Create(r.t.Context(), candidate, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// start runs one pod of each component's Deployment, in place of any that runs, and waits for its probes.
func (r *release) start(components ...string) {
	r.t.Helper()
	for _, component := range components {
		deployment, err := r.Client.AppsV1().Deployments(r.namespace).Get(r.t.Context(), "isoline-"+component, metav1.GetOptions{})
		harness.Must(r.t, err)
		harness.Must(r.t, r.admit(deployment.Spec.Template))
		p := &pod{PodTemplateSpec: deployment.Spec.Template, root: r.t.TempDir(), addresses: map[int32]string{}}
		if old := r.pods[component]; old != nil {
			old.Stop()
			p.addresses = old.addresses
		}
		r.mount(p)
		p.Process = harness.Start(r.t, r.command(p))
		r.pods[component] = p

		p.WaitReady()
		for _, probe := range []*corev1.Probe{p.container().StartupProbe, p.container().ReadinessProbe, p.container().LivenessProbe} {
			if probe == nil {
				continue
			}
			if p.address(probe.HTTPGet.Port) != p.HTTP || probe.HTTPGet.Scheme != corev1.URISchemeHTTP {
				r.t.Fatalf("the probe %v of %s does not reach its HTTP port", probe.HTTPGet, component)
			}
			harness.Eventually(r.t, func() error {
				_, err := p.Get(probe.HTTPGet.Path)
				return err
			})
		}
	}
}

// mount writes the pod's Secrets as they now are.
func (r *release) mount(p *pod) {
	r.t.Helper()
	for _, mount := range p.container().VolumeMounts {
		source := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })].Secret
		files := r.secret(source.SecretName)
		if all := files; source.Items != nil {
			files = map[string][]byte{}
			for _, item := range source.Items {
				files[item.Path] = all[item.Key]
			}
		}
		writeFiles(r.t, filepath.Join(p.root, mount.MountPath), files)
	}
}

func (r *release) command(p *pod) (c harness.Command) {
	r.t.Helper()
	for _, arg := range p.container().Args {
		switch flag, value, _ := strings.Cut(arg, "="); {
		case flag == "--listen" || flag == "--http":
			c.Args = append(c.Args, flag, r.listen(p, value))
		case flag == "--server":
			host, _, err := net.SplitHostPort(value)
			harness.Must(r.t, err)
			c.Args = append(c.Args, flag, r.resolve(value))
			c.Env = append(c.Env, "ISOLINE_TLS_SERVER_NAME="+host)
		case filepath.IsAbs(value):
			c.Args = append(c.Args, flag+"="+filepath.Join(p.root, value))
		default:
			c.Args = append(c.Args, arg)
		}
	}
	for _, variable := range p.container().Env {
		value := r.value(variable)
		if database, err := url.Parse(value); err == nil && strings.HasSuffix(database.Hostname(), ".svc") {
			database.Host = r.resolve(database.Host)
			value = database.String()
		}
		c.Env = append(c.Env, variable.Name+"="+value)
	}
	if *p.Spec.AutomountServiceAccountToken {
		writeFiles(r.t, p.root, map[string][]byte{"kubeconfig": r.kubeconfig(p.Spec.ServiceAccountName)})
		c.Env = append(c.Env, "KUBECONFIG="+filepath.Join(p.root, "kubeconfig"))
	}
	return c
}

func (r *release) value(variable corev1.EnvVar) string {
	switch from := variable.ValueFrom; {
	case from == nil:
		return variable.Value
	case from.SecretKeyRef != nil:
		return string(r.secret(from.SecretKeyRef.Name)[from.SecretKeyRef.Key])
	}
	r.t.Fatalf("the tests cannot supply %v", variable)
	return ""
}

// listen gives a loopback address for one of the form ":PORT".
func (r *release) listen(p *pod, address string) string {
	r.t.Helper()
	port, err := strconv.ParseInt(strings.TrimPrefix(address, ":"), 10, 32)
	harness.Must(r.t, err)
	if p.addresses[int32(port)] == "" {
		free, err := child.FreePort()
		harness.Must(r.t, err)
		p.addresses[int32(port)] = child.Loopback(free)
	}
	return p.addresses[int32(port)]
}

// resolve follows SERVICE.NAMESPACE.svc:PORT through the Service to a running pod.
func (r *release) resolve(address string) string {
	r.t.Helper()
	if known := r.hosts[address]; known != "" {
		return known
	}
	name, port, _ := strings.Cut(address, "."+r.namespace+".svc:")
	service, err := r.Client.CoreV1().Services(r.namespace).Get(r.t.Context(), name, metav1.GetOptions{})
	harness.Must(r.t, err)
	for _, p := range r.pods {
		for _, each := range service.Spec.Ports {
			if fmt.Sprint(each.Port) == port && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(p.Labels)) && p.address(each.TargetPort) != "" {
				return p.address(each.TargetPort)
			}
		}
	}
	r.t.Fatalf("%s leads to no pod", address)
	return ""
}

// kubeconfig holds a new token of a ServiceAccount.
func (r *release) kubeconfig(account string) []byte {
	r.t.Helper()
	token, err := r.Client.CoreV1().ServiceAccounts(r.namespace).CreateToken(r.t.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	harness.Must(r.t, err)
	text, err := clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{"pod": {Server: r.Config.Host, CertificateAuthorityData: r.Config.CAData}},
		AuthInfos:      map[string]*api.AuthInfo{"pod": {Token: token.Status.Token}},
		Contexts:       map[string]*api.Context{"pod": {Cluster: "pod", AuthInfo: "pod"}},
		CurrentContext: "pod",
	})
	harness.Must(r.t, err)
	return text
}

// startPostgres stands in for the bundled image, which sets up its superuser and a database from its variables.
func (r *release) startPostgres() {
	r.t.Helper()
	set, err := r.Client.AppsV1().StatefulSets(r.namespace).Get(r.t.Context(), "isoline-postgres", metav1.GetOptions{})
	harness.Must(r.t, err)
	p := &pod{PodTemplateSpec: set.Spec.Template}
	for _, claim := range set.Spec.VolumeClaimTemplates {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}}
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: claim.Name, VolumeSource: source})
	}
	harness.Must(r.t, r.admit(p.PodTemplateSpec))

	env := map[string]string{}
	for _, variable := range p.container().Env {
		env[variable.Name] = r.value(variable)
	}
	db, err := pgx.Connect(r.t.Context(), pgtest.NewServer(r.t).URL())
	harness.Must(r.t, err)
	defer db.Close(r.t.Context())
	for _, sql := range []string{
		fmt.Sprintf("ALTER USER %s PASSWORD '%s'", env["POSTGRES_USER"], env["POSTGRES_PASSWORD"]),
		fmt.Sprintf("CREATE DATABASE %s OWNER %s", env["POSTGRES_DB"], env["POSTGRES_USER"]),
	} {
		_, err := db.Exec(r.t.Context(), sql)
		harness.Must(r.t, err)
	}
	p.addresses = map[int32]string{5432: child.Loopback(int(db.Config().Port))}
	r.pods["postgres"] = p
}
