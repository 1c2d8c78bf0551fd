//! Prints the coverage page.

fn main() {
    print!("{}", mica_c_description::coverage_page());
}
