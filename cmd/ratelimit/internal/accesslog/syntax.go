package accesslog

import (
	"regexp"
	"strings"
)

var (
	// directivePattern matches a whole directive from a server's configuration, and captures its strings.
	directivePattern = regexp.MustCompile(`(?s)^\s*(?:log_format\s+[\w.-]+\s+(?:escape=\w+\s+)?|LogFormat\s+)(["'].*)`)
	stringPattern    = regexp.MustCompile(`(?s)'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"`)
	configEscapes    = strings.NewReplacer(`\"`, `"`, `\'`, `'`, `\t`, "\t", `\n`, "", "\\\n", "", `\\`, `\`)

	// apachePattern captures a format directive's argument and letter, and skips its modifiers.
	apachePattern = regexp.MustCompile(`%[<>!,\d]*(?:\{([^{}]*)\})?[<>]?(\^?[a-zA-Z%])`)
)

// normalizeSyntax converts a format string or a whole directive, of nginx or Apache, to a template.
func normalizeSyntax(text string) string {
	if directive := directivePattern.FindStringSubmatch(text); directive != nil {
		var joined strings.Builder
		for _, match := range stringPattern.FindAllStringSubmatch(directive[1], -1) {
			joined.WriteString(match[1] + match[2])
		}
		text = joined.String()
	}
	text = strings.TrimSpace(configEscapes.Replace(text))
	if variablePattern.MatchString(text) {
		return text
	}
	return apachePattern.ReplaceAllStringFunc(text, func(directive string) string {
		match := apachePattern.FindStringSubmatch(directive)
		return translateApacheDirective(match[1], match[2])
	})
}

var apacheDirectives = map[string]string{
	"a": "${remote_addr}", "h": "${remote_addr}", "l": "${remote_ident}", "u": "${remote_user}", "t": "[${time_local}]",
	"r": "${request}", "m": "${request_method}", "U": "${uri}", "q": "${args}", "s": "${status}",
	"V": "${host}", "v": "${server_name}", "b": "${body_bytes_sent}", "B": "${body_bytes_sent}", "O": "${bytes_sent}", "%": "%",
}

func translateApacheDirective(argument, letter string) string {
	switch {
	case argument == "" && apacheDirectives[letter] != "":
		return apacheDirectives[letter]
	case letter == "i":
		return "${http_" + argument + "}"
	case argument == "c" && (letter == "a" || letter == "h"):
		return "${realip_remote_addr}"
	case argument == "remote" && letter == "p":
		return "${remote_port}"
	case letter == "t":
		argument = strings.TrimPrefix(strings.TrimPrefix(argument, "begin:"), "end:")
		if argument == "sec" || argument == "msec" || argument == "usec" {
			return "${start_time}"
		}
		if strings.Contains(argument, "%") {
			return "${time:" + argument + "}"
		}
	}
	return "${_}"
}
