// Overflows its stack, on the main thread or, with an argument, on another. It arms the shim first, if there is one.
use std::os::raw::{c_char, c_void};

extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<extern "C" fn() -> *const c_char>;
}

#[allow(unconditional_recursion)]
fn recurse(depth: u64) -> u64 {
    let frame = [depth; 64];
    recurse(depth + 1) + frame[(depth % 64) as usize]
}

fn main() {
    if let Some(arm) = unsafe { dlsym(std::ptr::null_mut(), b"ncclguard_write_dossier\0".as_ptr().cast()) } {
        arm();
    }
    if std::env::args().len() > 1 {
        std::thread::spawn(|| recurse(0)).join().unwrap();
    }
    recurse(0);
}
