package docs_test

import (
	"cmp"
	"fmt"
	"go/doc/comment"
	"go/parser"
	"go/scanner"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestDocs_SnippetsCompileAndLinksResolve(t *testing.T) {
	for _, problem := range checkDocs(t, os.DirFS("../..")) {
		t.Error(problem)
	}
}

func TestCheckDocs_ReportsProblems(t *testing.T) {
	file := func(lines ...string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(strings.Join(lines, "\n"))} }
	actual := checkDocs(t, fstest.MapFS{
		"a.go":          file("func a() {", "\tone()", "\ttwo()", "\tthree()", "}"),
		"ignored.go":    file("//go:build ignore", "ignored()"),
		"tagged.go":     file("// Copyright", "", "//go:build never", "tagged()"),
		"quoted.go":     file("const text = `", "quoted()", "`", "/*", "commented()", "*/"),
		"c/c.go":        file("// Package c has two examples.", "//", "//\ttwo()", "//", "// And:", "//", "//\tfive()", "package c"),
		"docs/b.md":     file("```go", "tagged()", "```", "```go", "quoted()", "```", "```go", "commented()", "```", "~~~", "x := 1", "~~~", "`y := 2`"),
		"testdata/b.go": file("four()"),
		"docs/a.md":     file("# The `Sync` field", "```sh", "# no heading", "```"),
		"README.md": file(
			"```go", "one()", "two()", "```", "```go", "one()", "three()", "```", "```go", "wo()", "```",
			"  ```go", "  four()", "  ```", "```go", "ignored()", "```",
			"[a](docs/a.md#the-sync-field) [b](docs/) [c](https://example.com) `list[i](x)`",
			"![d](d.png) [e](docs/a.md#no-heading) [f](#nothing)"),
	})
	expected := []string{
		`README.md: no compiled file has the block that starts "one()"`,
		`README.md: no compiled file has the block that starts "wo()"`,
		`README.md: no compiled file has the block that starts "four()"`,
		`README.md: no compiled file has the block that starts "ignored()"`,
		"README.md: the link d.png is broken",
		"README.md: the link docs/a.md#no-heading is broken",
		"README.md: the link #nothing is broken",
		`c/c.go: no compiled file has the block that starts "five()"`,
		`docs/b.md: no compiled file has the block that starts "tagged()"`,
		`docs/b.md: no compiled file has the block that starts "quoted()"`,
		`docs/b.md: no compiled file has the block that starts "commented()"`,
		`docs/b.md: the line "x := 1" is outside a go block`,
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("got\n%s", strings.Join(actual, "\n"))
	}
}

var (
	markdownIndent   = regexp.MustCompile(`(?m)^[ \t]+|\r`)
	markdownBlock    = regexp.MustCompile("(?ms)^```(\\w*)[^\n]*(\n.*?)^```")
	markdownCode     = regexp.MustCompile("`[^`\n]*`")
	markdownLink     = regexp.MustCompile(`\]\(([^):\s]+)\)`) // a colon would make it absolute
	markdownHeading  = regexp.MustCompile(`(?m)^#+ (.*)`)
	markdownGoBlock  = regexp.MustCompile("(?ms)^```go\n.*?^```")
	goStatement      = regexp.MustCompile(`(?m)^(func |.* := ).*`)
	buildConstraint  = regexp.MustCompile(`(?m)^//go:build `)
	notPublicPackage = regexp.MustCompile(`^(bench|cmd|e2e|example|internal|rls|test)/`)
	notInAnchor      = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func checkDocs(t *testing.T, tree fs.FS) (problems []string) {
	code, pages := readCodeAndPages(t, tree)
	for _, name := range slices.Sorted(maps.Keys(pages)) {
		for _, block := range markdownBlock.FindAllStringSubmatch(pages[name], -1) {
			if language, lines := block[1], block[2]; language == "go" && !strings.Contains(code, lines) {
				first, _, _ := strings.Cut(lines[1:], "\n")
				problems = append(problems, fmt.Sprintf("%s: no compiled file has the block that starts %q", name, first))
			}
		}
		for _, line := range goStatement.FindAllString(markdownCode.ReplaceAllString(markdownGoBlock.ReplaceAllString(pages[name], ""), ""), -1) {
			problems = append(problems, fmt.Sprintf("%s: the line %q is outside a go block", name, line))
		}
		prose := markdownCode.ReplaceAllString(markdownBlock.ReplaceAllString(pages[name], ""), "")
		for _, link := range markdownLink.FindAllStringSubmatch(prose, -1) {
			target, anchor, _ := strings.Cut(link[1], "#")
			target = path.Join(path.Dir(name), cmp.Or(target, path.Base(name)))
			if _, err := fs.Stat(tree, target); err != nil || anchor != "" && !hasAnchor(pages[target], anchor) {
				problems = append(problems, fmt.Sprintf("%s: the link %s is broken", name, link[1]))
			}
		}
	}
	return problems
}

// readCodeAndPages returns all Go files that are always compiled as one text, and the pages by path,
// without indentation. The examples in a public package's comment are a page too.
func readCodeAndPages(t *testing.T, tree fs.FS) (string, map[string]string) {
	var code strings.Builder
	pages := map[string]string{}
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch base := path.Base(name); {
		case err != nil || name == ".":
			return err
		case entry.IsDir() && (base == "testdata" || base[0] == '.' || base[0] == '_'):
			return fs.SkipDir
		case path.Ext(name) != ".go" && path.Ext(name) != ".md":
			return nil
		}
		content, err := fs.ReadFile(tree, name)
		if path.Ext(name) == ".md" {
			pages[name] = removeIndentation(string(content))
		} else if !buildConstraint.Match(content) {
			code.WriteString("\n" + removeIndentation(removeMultilineTokens(content)) + "\n\x00")
			if examples := extractPackageExamples(content); examples != "" && !notPublicPackage.MatchString(name) {
				pages[name] = removeIndentation(examples)
			}
		}
		return err
	})
	if err != nil || len(pages) == 0 {
		t.Fatalf("found %d pages: %v", len(pages), err)
	}
	return code.String(), pages
}

func removeIndentation(text string) string { return markdownIndent.ReplaceAllString(text, "") }

// removeMultilineTokens removes the raw strings and comments in which whole lines could pass for code.
func removeMultilineTokens(source []byte) string {
	var tokens scanner.Scanner
	tokens.Init(token.NewFileSet().AddFile("", -1, len(source)), source, nil, scanner.ScanComments)
	text := string(source)
	for {
		switch _, kind, literal := tokens.Scan(); {
		case kind == token.EOF:
			return text
		case (kind == token.STRING || kind == token.COMMENT) && strings.Contains(literal, "\n"):
			text = strings.Replace(text, literal, "", 1)
		}
	}
}

// extractPackageExamples returns the code blocks of a file's package comment as Markdown.
func extractPackageExamples(source []byte) (examples string) {
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.PackageClauseOnly|parser.ParseComments)
	if err != nil {
		return ""
	}
	for _, block := range new(comment.Parser).Parse(file.Doc.Text()).Content {
		if code, ok := block.(*comment.Code); ok {
			examples += "```go\n" + code.Text + "```\n"
		}
	}
	return examples
}

func hasAnchor(page, anchor string) bool {
	headings := markdownHeading.FindAllStringSubmatch(markdownBlock.ReplaceAllString(page, ""), -1)
	return slices.ContainsFunc(headings, func(heading []string) bool {
		return anchor == strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")
	})
}
