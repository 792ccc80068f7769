package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/outbox-dispatcher/dispatcher/internal/bom"
)

const (
	maxFileSize  = 1 << 20
	noBreakSpace = "\u00a0"
)

var errTwoDocuments = errors.New("a second YAML document starts here; remove the --- line before it")

// parseFile returns the file's top node, which is nil for an empty file.
func parseFile(path string) (*yaml.Node, *Problem) {
	data, err := readText(path)
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		if strings.Contains(path, "://") || strings.Contains(path, "\n") {
			path = "" // Not a path, and so perhaps a secret.
		}
		return nil, &Problem{File: path, Message: fmt.Sprintf(
			"cannot read the configuration file: %v; check the path in --config or DISPATCHER_CONFIG", err)}
	}
	lines := strings.Split(string(data), "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return nil, &Problem{File: path, Line: i + 1, Message: "this is not UTF-8 text; save the file as UTF-8"}
		}
		// YAML refuses a tab even on a line that is otherwise blank.
		line = strings.TrimRight(line, " \t\r"+noBreakSpace)
		// Text copied from a web page has no-break spaces, which YAML takes for letters.
		lead := beforeValue.FindString(line)
		lines[i] = strings.ReplaceAll(lead, noBreakSpace, " ") + line[len(lead):]
	}
	root, err := parseLines(lines)
	if err == nil {
		return root, nil
	}
	// The parser's line number is that of the enclosing block, or is missing. To find
	// the mistake itself, look for the fewest leading lines that give the same error.
	i := sort.Search(len(lines)-1, func(i int) bool {
		_, partErr := parseLines(lines[:i+1])
		return partErr != nil && partErr.Error() == err.Error()
	})
	return nil, &Problem{File: path, Line: i + 1, Message: explainSyntax(err, lines[i])}
}

func readText(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("it is larger than %d MiB", maxFileSize>>20)
	}
	return io.ReadAll(bom.NewReader(bytes.NewReader(data)))
}

func parseLines(lines []string) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(strings.NewReader(strings.Join(lines, "\n") + "\n"))
	var root *yaml.Node
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case len(document.Content) == 0 || isEmpty(document.Content[0]):
		case root != nil:
			return nil, errTwoDocuments
		default:
			root = document.Content[0]
		}
	}
}

var (
	parserPrefix   = regexp.MustCompile(`^yaml: (line \d+: )?`)
	beforeValue    = regexp.MustCompile(`^[ \x{a0}-]*([\w.-]+[ \x{a0}]*:[ \x{a0}]*)?`)
	tabIndent      = regexp.MustCompile(`^ *\t`)
	variableInFlow = regexp.MustCompile(`[\[{][^"']*\$\{`)
)

func explainSyntax(err error, line string) string {
	cause := parserPrefix.ReplaceAllString(err.Error(), "")
	switch {
	case errors.Is(err, errTwoDocuments):
		return cause
	case strings.HasPrefix(line, "```"):
		return "this is a Markdown fence; remove it, and the one at the end"
	case tabIndent.MatchString(line):
		return "this line is indented with a tab, which YAML forbids; use spaces"
	case strings.Contains(cause, "anchor"):
		// The parser would quote the name, which may be a password that starts with *.
		return "* refers to an anchor that is not defined above; define it with &, or put the value in quotes"
	case variableInFlow.MatchString(line):
		return `inside { } or [ ], a variable needs quotes; write "${NAME}"`
	default:
		return "not valid YAML (" + cause + "); check the indentation, and quote values that hold YAML's punctuation"
	}
}
