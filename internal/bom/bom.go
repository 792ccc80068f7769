// Package bom is the one place that knows about byte-order marks, which Windows
// editors and PowerShell put at the start of a text file.
package bom

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const mark = "\ufeff"

// NewReader reads a file as UTF-8, without its mark. A file with a UTF-16 mark is
// converted, and half a character in it becomes U+FFFD. Any other file keeps its
// bytes, valid or not, so that the caller can refuse the bad ones.
func NewReader(file io.Reader) io.Reader {
	return transform.NewReader(file, unicode.BOMOverride(transform.Nop))
}

// Trim removes a mark from the start of text that is UTF-8 already. A mark gets
// there when a file is joined to another, or copied into a variable or a setting.
func Trim[Text string | []byte](text Text) Text {
	if len(text) >= len(mark) && string(text[:len(mark)]) == mark {
		return text[len(mark):]
	}
	return text
}
