//go:build guest

package kubernetes

import (
	"testing"

	"github.com/memkiller/memkiller/test/vm/cluster"
)

func TestMain(m *testing.M) { cluster.Main(m) }
