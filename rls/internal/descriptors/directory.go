package descriptors

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/ratelimit/ratelimit/internal/reload"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
)

const (
	maxPathCount  = 1000 // also ends a cycle of symbolic links
	maxTotalBytes = 16 << 20
)

// ReadFiles reads the file at root, or every file below the directory at root, whatever its
// extension. It follows symbolic links, and skips names that start with "." or end with "~", which
// covers the "..data" directories of a Kubernetes ConfigMap and editors' backups.
func ReadFiles(root string) (files []reload.File, err error) {
	paths, totalBytes := []string{root}, 0
	for i := 0; i < len(paths); i++ {
		if len(paths) > maxPathCount || totalBytes > maxTotalBytes {
			return nil, fmt.Errorf("%s has more than %d entries or %d MiB", root, maxPathCount, maxTotalBytes>>20)
		}
		if info, err := os.Stat(paths[i]); err != nil || !info.IsDir() {
			file, err := reload.ReadFile(paths[i], yamldoc.MaxBytes)
			if err != nil {
				return nil, err
			}
			files, totalBytes = append(files, file), totalBytes+len(file.Data)
			continue
		}
		entries, err := os.ReadDir(paths[i])
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if name := entry.Name(); !strings.HasPrefix(name, ".") && !strings.HasSuffix(name, "~") {
				paths = append(paths, filepath.Join(paths[i], name))
			}
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s contains no configuration file", root)
	}
	return files, nil
}

// Parse returns the configuration of files, or all their errors, each with its file and line.
func Parse(files []reload.File) (*Config, error) {
	config, fileByDomain := &Config{Domains: map[string]*Domain{}}, map[string]string{}
	var errs []error
	for _, file := range files {
		d := &decoder{config: config, fileByDomain: fileByDomain}
		d.FileName = file.Name
		if root := d.Parse(file.Data, `it needs a "domain"`); root != nil {
			d.decodeDomain(root)
		}
		for _, err := range d.Errors() {
			errs = append(errs, err)
		}
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return config, nil
}
