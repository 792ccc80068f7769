package main

import (
	"cmp"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// workloadSpec is the spec of a CronJob, a Job or a Deployment.
type workloadSpec struct {
	JobTemplate *struct{ Spec workloadSpec } `yaml:"jobTemplate"`
	Template    struct{ Spec restrictedPod }
}

// restrictedPod has the fields that the "restricted" Pod Security Standard judges.
type restrictedPod struct {
	HostNetwork    bool                  `yaml:"hostNetwork"`
	HostPID        bool                  `yaml:"hostPID"`
	HostIPC        bool                  `yaml:"hostIPC"`
	InitContainers []restrictedContainer `yaml:"initContainers"`
	Containers     []restrictedContainer
	Volumes        []map[string]yaml.Node
}

type restrictedContainer struct {
	Name            string
	SecurityContext struct {
		Privileged               bool
		RunAsNonRoot             bool  `yaml:"runAsNonRoot"`
		RunAsUser                int   `yaml:"runAsUser"`
		AllowPrivilegeEscalation *bool `yaml:"allowPrivilegeEscalation"`
		Capabilities             struct{ Add, Drop []string }
		SeccompProfile           struct{ Type string } `yaml:"seccompProfile"`
	} `yaml:"securityContext"`
}

func (p restrictedPod) check(t *testing.T, file string) {
	t.Helper()
	if p.HostNetwork || p.HostPID || p.HostIPC {
		t.Errorf("%s shares a namespace with its host", file)
	}
	for _, volume := range p.Volumes {
		for field := range volume {
			if !slices.Contains([]string{"name", "configMap", "secret", "emptyDir"}, field) {
				t.Errorf("%s has a volume of the type %s", file, field)
			}
		}
	}
	for _, container := range slices.Concat(p.InitContainers, p.Containers) {
		c := container.SecurityContext
		if c.Privileged || !c.RunAsNonRoot || c.RunAsUser == 0 || *cmp.Or(c.AllowPrivilegeEscalation, new(true)) ||
			len(c.Capabilities.Add) > 0 || !slices.Contains(c.Capabilities.Drop, "ALL") || c.SeccompProfile.Type != "RuntimeDefault" {
			t.Errorf("%s: the container %s is not restricted: %+v", file, container.Name, c)
		}
	}
}

func TestEveryManifestMeetsTheRestrictedPodStandard(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob(repository + "/configs/kubernetes/*.yaml")
	pods := 0
	for _, path := range paths {
		file := strings.TrimPrefix(path, repository+"/")
		for decoder := yaml.NewDecoder(strings.NewReader(readRepositoryFile(t, file))); ; {
			var object struct{ Spec workloadSpec }
			if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				t.Fatalf("%s: %v", file, err)
			}
			if job := object.Spec.JobTemplate; job != nil {
				object.Spec = job.Spec
			}
			if pod := object.Spec.Template.Spec; len(pod.Containers) > 0 {
				pod.check(t, file)
				pods++
			}
		}
	}
	if pods < 4 {
		t.Errorf("only %d Pods were found", pods)
	}
}
