//! What can be checked of the kernels without a GPU.

use std::io::Write;
use std::process::{Command, Stdio};

use mica_framework::accelerator::prelude::*;

use crate::device::PTX_HEADER;
use crate::reduction::Shape;
use crate::rows;

#[test]
#[ignore = "needs NVIDIA's ptxas on the PATH; .ci/full installs it"]
fn every_kernel_assembles() {
    let number = |class, bytes| Number { class, bytes };
    let floats = [2, 4, 8].map(|bytes| number(Class::FLOAT, bytes));
    let integers = [1, 2, 4, 8]
        .map(|bytes| [Class::SIGNED, Class::UNSIGNED].map(|class| number(class, bytes)));
    let ops = [
        Op::SUM,
        Op::PROD,
        Op::MIN,
        Op::MAX,
        Op::LAND,
        Op::LOR,
        Op::LXOR,
        Op::BAND,
        Op::BOR,
        Op::BXOR,
        Op::MINLOC,
        Op::MAXLOC,
    ];
    let mut kernels = vec![rows::KERNEL.to_owned()];
    for &value in integers.as_flattened().iter().chain(&floats) {
        for second in [Number::NONE, value, number(Class::SIGNED, 4)] {
            for (op, left) in ops.into_iter().flat_map(|op| [(op, 0), (op, 1)]) {
                kernels.extend(
                    Shape::of(&Reduction {
                        left,
                        right: 0,
                        out: 0,
                        count: 1,
                        op,
                        value,
                        second,
                    })
                    .ptx(),
                );
            }
        }
    }
    assert!(kernels.len() > 300);
    let mut ptxas = (Command::new("ptxas").args(["-arch=sm_90", "-O0", "-o", "/dev/null", "-"]))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let rename = |(index, kernel): (_, &String)| kernel.replace("mica", &format!("mica{index}"));
    let text = PTX_HEADER.to_owned() + &String::from_iter(kernels.iter().enumerate().map(rename));
    ptxas
        .stdin
        .take()
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
    assert!(ptxas.wait().unwrap().success());
}
