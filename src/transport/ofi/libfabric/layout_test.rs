//! Holds the bindings to libfabric's own headers.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use super::sys::{CONSTANTS, LAYOUTS};

/// The structs that we allocate, which must be whole.
const WHOLE: [&str; 10] = [
    "fid",
    "fi_wait_attr",
    "fi_av_attr",
    "fi_cq_attr",
    "fi_cq_data_entry",
    "fi_context2",
    "fi_rma_iov",
    "fi_msg",
    "fi_msg_rma",
    "fid_mr",
];

fn compile(source: &str) -> Output {
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("running cc");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    compiler.wait_with_output().unwrap()
}

#[test]
fn bindings_match_the_headers() {
    let mut source: String = ["fabric", "fi_cm", "fi_domain", "fi_endpoint", "fi_errno", "fi_rma"]
        .map(|header| format!("#include <rdma/{header}.h>\n"))
        .concat();
    if !compile(&source).status.success() {
        let advice = "no libfabric headers; run: apt-get install libfabric-dev";
        assert!(std::env::var_os("CI").is_none(), "{advice}");
        return eprintln!("skipping the libfabric bindings: {advice}");
    }
    let mut require = |fact: String| source += &format!("_Static_assert({fact}, \"{fact}\");\n");
    for (name, value) in CONSTANTS {
        require(format!("(uint64_t)({name}) == {value}ull"));
    }
    for (name, size, fields) in LAYOUTS {
        let relation = if WHOLE.contains(name) { "==" } else { ">=" };
        require(format!("sizeof(struct {name}) {relation} {size}"));
        for (field, offset, size) in *fields {
            let field = field.trim_start_matches("r#");
            require(format!("offsetof(struct {name}, {field}) == {offset}"));
            require(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
    }
    let output = compile(&source);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
