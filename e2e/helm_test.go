package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	monitoring "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apps "k8s.io/api/apps/v1"
	autoscaling "k8s.io/api/autoscaling/v2"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	policy "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

const (
	leastValues = "image: {repository: registry.example/ratelimitd, tag: 20270102}\n"
	allValues   = leastValues + `
policy: "\uFEFFlimits:\r\n  - {name: api, key: [user], count: 1000000, period: 1d}\r\n"
envoyFiles: {shop.yaml: "domain: shop\ndescriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 0}}]"}
redis: {urlSecret: {name: redis}, caSecret: {name: cert, key: tls.crt}, clientCertSecret: cert}
tokenSecret: {name: tokens}
adminTokenSecret: {name: tokens, key: admin}
tlsSecret: cert
trustedProxies: [10.0.0.0/8, "fd00::/8"]
decisionLog: true
extraArgs: [--redis-timeout=3s]
extraEnv: [{name: RATELIMITD_LOG_LEVEL, value: debug}]
imagePullSecrets: [{name: pull}]
podLabels: {team: edge}
podAnnotations: {note: "true"}
nodeSelector: {pool: edge}
tolerations: [{key: edge, operator: Exists}]
affinity: {podAntiAffinity: {}}
priorityClassName: high
serviceAccountName: limiter
fullnameOverride: ratelimit
disruptionBudget: {maxUnavailable: 25%}
autoscaling: {enabled: true, maxReplicas: 7}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
networkPolicy: {enabled: true, scrapers: [{namespaceSelector: {matchLabels: {name: monitoring}}}]}
`
)

func helm(t *testing.T, command, values string) (string, error) {
	out, err := exec.Command(redistest.Program(t, "helm"), append(strings.Fields(command), "../deploy/helm", "--set-file=serviceMonitor.rules=../deploy/alerts.yaml", "-f", redistest.WriteFile(t, t.TempDir(), "values.yaml", values))...).CombinedOutput()
	return string(out), err
}

// render lints the chart, and decodes its objects as the API server would, refusing unknown and repeated fields.
func render(t *testing.T, values string) (objects []runtime.Object) {
	out, err := helm(t, "lint --strict", values)
	require.NoError(t, err, out)
	out, err = helm(t, "template edge", values)
	require.NoError(t, err, out)
	scheme, kinds := runtime.NewScheme(), runtime.NewSchemeBuilder(apps.AddToScheme, autoscaling.AddToScheme, core.AddToScheme, networking.AddToScheme, policy.AddToScheme, monitoring.AddToScheme)
	require.NoError(t, kinds.AddToScheme(scheme))
	for document := range strings.SplitSeq(out, "\n---\n") {
		object, _, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer().Decode([]byte(document), nil, nil)
		require.NoError(t, err, document)
		objects = append(objects, object)
	}
	return objects
}

func allOf[T runtime.Object](objects []runtime.Object) (found []T) {
	for _, object := range objects {
		if o, ok := object.(T); ok {
			found = append(found, o)
		}
	}
	return found
}

// pod is the chart's container, run as a process. Its ports are moved to free ones on loopback, and its mounts to a folder.
type pod struct {
	*testing.T
	addrs  map[string]string // by the container's port
	client *http.Client
}

func startPod(t *testing.T, objects []runtime.Object, secrets map[string]map[string]string, trust *tls.Config) *pod {
	spec, root := allOf[*apps.Deployment](objects)[0].Spec.Template.Spec, t.TempDir()
	container, volumes := spec.Containers[0], map[string]map[string]string{}
	for _, v := range spec.Volumes {
		for _, m := range allOf[*core.ConfigMap](objects) {
			if v.ConfigMap != nil && v.ConfigMap.Name == m.Name {
				volumes[v.Name] = m.Data
			}
		}
		if v.Secret != nil {
			volumes[v.Name] = secrets[v.Secret.SecretName]
		}
	}
	for _, mount := range container.VolumeMounts {
		for name, text := range volumes[mount.Name] {
			redistest.WriteFile(t, filepath.Join(root, mount.MountPath), name, text)
		}
	}
	var env []string
	for _, v := range container.Env {
		if v.ValueFrom != nil {
			v.Value = secrets[v.ValueFrom.SecretKeyRef.Name][v.ValueFrom.SecretKeyRef.Key]
		}
		env = append(env, v.Name+"="+v.Value)
	}
	p, moves := &pod{t, map[string]string{}, &http.Client{Transport: &http.Transport{TLSClientConfig: trust}}}, []string{"=/etc/", "=" + root + "/etc/"}
	for _, port := range []string{"8080", "8081", "8090", "9090"} {
		p.addrs[port] = redistest.FreeAddr(t)
		moves = append(moves, "=:"+port, "="+p.addrs[port], "=127.0.0.1:"+port, "="+p.addrs[port])
	}
	args := strings.Split(strings.NewReplacer(moves...).Replace(strings.Join(container.Args, "\n")), "\n")
	redistest.StartProcess(t, p.addrs["8080"], env, servicetest.Program, args...)

	for _, probe := range []*core.HTTPGetAction{container.ReadinessProbe.HTTPGet, container.LivenessProbe.HTTPGet} {
		passes := func() bool {
			return p.call("GET", strings.ToLower(string(probe.Scheme)), probe.Port.String(), probe.Path, "", "") == "200 ok\n"
		}
		require.Eventually(t, passes, redistest.Patience, 20*time.Millisecond)
	}
	for _, service := range allOf[*core.Service](objects) {
		for _, port := range service.Spec.Ports {
			assert.Contains(t, container.Ports, core.ContainerPort{Name: port.TargetPort.StrVal, ContainerPort: port.Port})
			assert.Regexp(t, fmt.Sprint("listen=:", port.Port), container.Args)
		}
	}
	assert.Equal(t, "registry.example/ratelimitd:20270102", container.Image)
	return p
}

func (p *pod) call(method, scheme, port, path, token, body string) string {
	req, _ := http.NewRequest(method, scheme+"://"+p.addrs[port]+path, strings.NewReader(body))
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := p.client.Do(req)
	require.NoError(p, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(p, err)
	return fmt.Sprint(resp.StatusCode, " ", string(text))
}

func TestTheChartsDefaultsAreStrictAndKnowTheFleet(t *testing.T) {
	objects := render(t, leastValues+"replicaCount: 4\npolicy: 'limits: [{name: all, count: 100, period: 1d}]'\nredis: {url: 'redis://"+redistest.FreeAddr(t)+"'}")
	assert.Len(t, objects, 4)
	template := allOf[*apps.Deployment](objects)[0].Spec.Template
	container := template.Spec.Containers[0].SecurityContext
	assert.Equal(t, []bool{true, true, false, false},
		[]bool{*template.Spec.SecurityContext.RunAsNonRoot, *container.ReadOnlyRootFilesystem, *container.AllowPrivilegeEscalation, *template.Spec.AutomountServiceAccountToken})
	assert.Equal(t, template.Labels, allOf[*core.Service](objects)[0].Spec.Selector)
	assert.Equal(t, template.Labels, allOf[*policy.PodDisruptionBudget](objects)[0].Spec.Selector.MatchLabels)

	p := startPod(t, objects, nil, nil)
	statuses := servicetest.Tally(100, func(int) int { return servicetest.Fetch(t, p.addrs["8080"]+"/v1/allow", "{}").Status })
	assert.Equal(t, map[int]int{200: 25, 429: 75}, statuses, "with Redis down from the start, a replica takes its quarter")
	assert.Equal(t, 403, servicetest.Fetch(t, p.addrs["8080"]+"/v1/auth", "").Status, "a sidecar is not a trusted proxy")

	ownPolicy := render(t, leastValues+"policyConfigMap: ours\nredis: {url: 'redis://redis'}")
	assert.Empty(t, allOf[*core.ConfigMap](ownPolicy))
	assert.Equal(t, "ours", allOf[*apps.Deployment](ownPolicy)[0].Spec.Template.Spec.Volumes[0].ConfigMap.Name)
}

func TestTheChartWithEverythingSwitchedOn(t *testing.T) {
	objects, cert := render(t, allValues), redistest.NewCertificate(t)
	assert.Len(t, objects, 10)
	assert.NotEmpty(t, allOf[*monitoring.PrometheusRule](objects)[0].Spec.Groups[0].Rules)
	assert.Nil(t, allOf[*apps.Deployment](objects)[0].Spec.Replicas, "the autoscaler decides")
	assert.Equal(t, "metrics", allOf[*monitoring.ServiceMonitor](objects)[0].Spec.Endpoints[0].Port)
	for _, rule := range allOf[*networking.NetworkPolicy](objects)[0].Spec.Ingress {
		assert.NotEmpty(t, rule.From)
	}

	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(text)
	}
	_, redisAddr := redistest.StartTLS(t, cert, "requirepass s3cret")
	p := startPod(t, objects, map[string]map[string]string{
		"redis": {"url": "rediss://:s3cret@" + redisAddr + "\n"}, "tokens": {"token": "callers", "admin": "operators"},
		"cert": {"tls.crt": read(cert.CertFile), "tls.key": read(cert.KeyFile)},
	}, cert.Client)
	assert.Regexp(t, `^401`, p.call("POST", "https", "8080", "/v1/allow", "", "{}"))
	assert.Regexp(t, `^200 .*"remaining":999999.*"degraded":false`, p.call("POST", "https", "8080", "/v1/allow", "callers", `{"attributes":{"user":"a"}}`))
	assert.Regexp(t, `^429`, p.call("POST", "https", "8080", "/json", "callers", `{"domain":"shop","descriptors":[{"entries":[{"key":"user","value":"a"}]}]}`))
	assert.Regexp(t, `^200`, p.call("GET", "http", "8090", "/v1/status", "operators", ""))
	assert.Contains(t, p.call("GET", "http", "9090", "/metrics", "", ""), "ratelimit_decisions_total")
}

func TestTheChartRefusesMistakes(t *testing.T) {
	const redis = leastValues + "policyConfigMap: ours\nredis: {url: 'redis://redis'}\n"
	for values, want := range map[string]string{
		"redis: {url: 'redis://redis'}": "image.repository is required",
		leastValues:                     "give either redis.url or",
		leastValues + "redis: {url: 'redis://:s3cret@redis'}":                     "put the URL in a Secret",
		leastValues + "redis: {url: 'redis://redis'}":                             "there are no limits",
		redis + "replicas: 3":                                                     "'replicas' not allowed",
		redis + "policy: {limits: []}":                                            "want string",
		redis + "autoscaling: {enabled: true, minReplicas: 11}":                   "above",
		redis + "serviceMonitor: {enabled: true}\nnetworkPolicy: {enabled: true}": "scrapers is empty",
	} {
		out, err := helm(t, "template edge", values)
		require.Error(t, err, values)
		assert.Contains(t, out, want)
		assert.NotContains(t, out, "s3cret")
	}
}
