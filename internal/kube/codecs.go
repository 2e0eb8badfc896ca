package kube

import (
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/isoline-project/isoline/internal/kinds"
)

var builtInCodecs = sync.OnceValue(func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, batchv1.AddToScheme, storagev1.AddToScheme)
	groups.Register(policyv1.AddToScheme, schedulingv1.AddToScheme)
	utilruntime.Must(groups.AddToScheme(scheme))
	return serializer.NewCodecFactory(scheme).WithoutConversion()
})

var customCodecs = sync.OnceValue(func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion) // Status and WatchEvent
	codec := json.NewSerializerWithOptions(json.DefaultMetaFactory, rawUnlessIn{scheme}, scheme, json.SerializerOptions{})
	return runtime.NewSimpleNegotiatedSerializer(runtime.SerializerInfo{
		MediaType: runtime.ContentTypeJSON, MediaTypeType: "application", MediaTypeSubType: "json", EncodesAsText: true,
		Serializer:       codec,
		StreamSerializer: &runtime.StreamSerializerInfo{EncodesAsText: true, Serializer: codec, Framer: json.Framer},
	})
})

// rawUnlessIn makes raw objects of the kinds that a scheme lacks.
type rawUnlessIn struct{ scheme *runtime.Scheme }

func (r rawUnlessIn) New(gvk schema.GroupVersionKind) (runtime.Object, error) {
	switch {
	case r.scheme.Recognizes(gvk):
		return r.scheme.New(gvk)
	case strings.HasSuffix(gvk.Kind, "List"):
		return &kinds.RawList{}, nil
	}
	return &kinds.Raw{}, nil
}
