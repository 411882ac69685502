// Package rubystack reads the stacks of a Ruby process from outside. It reads /proc and nothing else: the
// process needs no gem, is not stopped and gets no signal.
//
// The way to a line of code is: the interpreter's dynamic symbols, the VM, its list of threads, a thread's
// execution context, the control frames there, and each frame's instruction sequence ("iseq") with its table
// of lines. Each step is checked against a back pointer, a type tag or a range. A Ruby with other offsets
// fails those checks, and gives an error instead of wrong frames. All of the memory is untrusted.
//
// # Adding a version of Ruby
//
// A minor version is refused until layout.go lists it. To derive its layout:
//
//  1. Compile a C file that includes vm_core.h and iseq.h from that version's source, with
//     "-g -fno-eliminate-unused-debug-types" and the include directories of an installed build.
//  2. Run "ptype /o" in gdb on each struct that layout.go names. Compare the constants there too: they are
//     constants only because no version has moved them yet.
//  3. Compare succ_index_lookup in iseq.c with lines.go. Find out which fields of a control frame each JIT
//     leaves unwritten, and how its frames can be told from the interpreter's.
//  4. Run the native tests with that Ruby in RUBIES. They compare with Ruby's own backtraces.
package rubystack
