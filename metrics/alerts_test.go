package metrics_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/installed"
)

func TestAlertRules(t *testing.T) {
	promtool := installed.Program(t, "promtool")
	for _, args := range [][]string{{"check", "rules", "alerts.yml"}, {"test", "rules", "testdata/alerts_test.yml"}} {
		if output, err := exec.Command(promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, output)
		}
	}
}

var (
	selector  = regexp.MustCompile(`[^:](ratelimit_\w+)(\{[^}]*\})?`)
	labelName = regexp.MustCompile(`(\w+)(?:=|!~)`)
)

// promtool would pass rules and test series that share a misspelling.
func TestAlertsAndDocs_NameExistingMetrics(t *testing.T) {
	scraped := scrape(t, newFullCollector(t))
	labels := map[string][]string{}
	for _, m := range selector.FindAllStringSubmatch(scraped, -1) {
		labels[m[1]] = append(labels[m[1]], "job", "instance")
		for _, label := range labelName.FindAllStringSubmatch(m[2], -1) {
			labels[m[1]] = append(labels[m[1]], label[1])
		}
	}
	for _, path := range []string{"alerts.yml", "testdata/alerts_test.yml", "../docs/metrics.md"} {
		used := selector.FindAllStringSubmatch(readFile(t, path), -1)
		if len(used) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, m := range used {
			if labels[m[1]] == nil {
				t.Errorf("%s: there is no metric %s", path, m[1])
			}
			for _, label := range labelName.FindAllStringSubmatch(m[2], -1) {
				if !slices.Contains(labels[m[1]], label[1]) {
					t.Errorf("%s: %s has no label %s", path, m[1], label[1])
				}
			}
		}
	}

	docs := readFile(t, "../docs/metrics.md")
	for _, m := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(scraped, -1) {
		if !strings.Contains(docs, "`"+m[1]+"`") {
			t.Errorf("the docs omit %s", m[1])
		}
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}
