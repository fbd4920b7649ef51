package serrate

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func readText(path string) string { return string(must(os.ReadFile(path))) }

func publicHeaders(t *testing.T) []string {
	headers := must(filepath.Glob("../../include/serrate/*.h"))
	if len(headers) == 0 {
		t.Skip("needs the repository's headers")
	}
	return headers
}

func goName(cName string) string {
	return regexp.MustCompile(`(^|_).`).ReplaceAllStringFunc(cName, func(start string) string {
		return strings.ToUpper(start[len(start)-1:])
	})
}

// layerWith joins the package's source files that use a name of package native.
func layerWith(name string) (source string) {
	use := regexp.MustCompile(`\bnative\.` + name + `\b`)
	for _, path := range must(filepath.Glob("*.go")) {
		if text := readText(path); !strings.HasSuffix(path, "_test.go") && use.MatchString(text) {
			source += text
		}
	}
	return source
}

func TestEveryEntryAndArgumentIsOffered(t *testing.T) {
	entry := regexp.MustCompile(`(?m)^SERRATE_API [^(]*\bserrate_(\w+)\(`)
	arguments := regexp.MustCompile(`(?s)typedef struct serrate_(\w+_(?:args|options)) \{(.*?)\n\}`)
	field := regexp.MustCompile(`(?m)^  \w+ (\w+);`)
	entries := 0
	for _, header := range publicHeaders(t) {
		text := readText(header)
		t.Run(filepath.Base(header), func(t *testing.T) {
			for _, match := range entry.FindAllStringSubmatch(text, -1) {
				entries++
				name := goName(match[1])
				// DescribeOutput and both entries of an operation are reached through its Operation.
				if name != "DescribeOutput" && layerWith(name)+layerWith(strings.TrimSuffix(name, "WorkspaceSize")+"Operation") == "" {
					t.Errorf("nothing calls native.%s", name)
				}
			}
			for _, match := range arguments.FindAllStringSubmatch(text, -1) {
				source := layerWith(goName(match[1]))
				if source != "" {
					source += layerWith(strings.TrimSuffix(goName(match[1]), "Args") + "BackwardOperation")
				}
				if from := regexp.MustCompile(`converter\[native\.` + goName(match[1]) + `, native\.(\w+)`).FindStringSubmatch(source); from != nil {
					source += layerWith(from[1])
				}
				for _, name := range field.FindAllStringSubmatch(match[2], -1)[1:] {
					assignment := regexp.MustCompile(`\b` + goName(name[1]) + `:|\.` + goName(name[1]) + `\b.* = |"` + name[1] + `", &args\.` + goName(name[1]) + `\b`)
					if source != "" && name[1] != "reserved" && !assignment.MatchString(source) {
						t.Errorf("nothing sets %s of native.%s", goName(name[1]), goName(match[1]))
					}
				}
			}
		})
	}
	if entries == 0 {
		t.Error("found no entry in the headers")
	}
}

func TestWrappersAreCurrent(t *testing.T) {
	publicHeaders(t)
	fresh, version := t.TempDir(), regexp.MustCompile(`Version [0-9.]+`)
	if output, err := exec.Command("./generate.sh", fresh).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	names := []string{"types.go", "operations.go", "native.go", "native.c"}
	if version.FindString(readText(fresh+"/native.c")) != version.FindString(readText("internal/native/native.c")) {
		t.Log("another version of SWIG wrote the functions, so only the types are compared")
		names = names[:2]
	}
	for _, name := range names {
		if readText(filepath.Join(fresh, name)) != readText(filepath.Join("internal/native", name)) {
			t.Errorf("internal/native/%s is out of date; run bindings/go/generate.sh", name)
		}
	}
}

func TestAnotherModuleImportsThePackageWithoutSWIG(t *testing.T) {
	publicHeaders(t)
	folder := t.TempDir()
	for name, text := range map[string]string{
		"go.mod":  "module user\n\ngo 1.19\n\nrequire serrate v1.0.0\n\nreplace serrate => " + must(os.Getwd()) + "\n",
		"main.go": readText("../../examples/go/main.go"),
		"swig":    "#!/bin/sh\nexit 1\n",
	} {
		ok(os.WriteFile(filepath.Join(folder, name), []byte(text), 0o700))
	}
	command := exec.Command("go", "run", ".")
	command.Dir, command.Env = folder, append(os.Environ(), "PATH="+folder+":"+os.Getenv("PATH"), "GOPROXY=off")
	// The first token sees only itself, so its output begins with v[0] = sin(1).
	if output, err := command.CombinedOutput(); err != nil || !strings.Contains(string(output), "token 0: 0.84147 ") {
		t.Fatalf("%v\n%s", err, output)
	}
}
