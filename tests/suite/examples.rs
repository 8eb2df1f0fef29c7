//! The C examples, which check their own results.

use crate::harness::{Program, Site};
use crate::in_layouts;

fn heat(site: &Site) {
    let program = Program::c("examples/heat.c").build();
    // Even bands, uneven ones, and more ranks than rows.
    for (ranks, shape) in [(4, "64 50 40"), (3, "100 7 9"), (5, "3 20 30")] {
        let output = site.job(ranks, &program).args(shape.split(' ')).succeeds();
        output.assert_stdout(&format!("on {ranks} ranks")).assert_stdout("every cell matches");
    }
}
in_layouts!(heat);

fn matrix_product(site: &Site) {
    let program = Program::c("examples/matrix_product.c").build();
    for (ranks, size) in [(4, "101"), (3, "2")] {
        site.job(ranks, &program).arg(size).succeeds().assert_stdout("every element matches");
    }
}
in_layouts!(matrix_product);
