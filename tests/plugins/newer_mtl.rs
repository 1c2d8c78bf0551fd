// Appended to the mtl template by the tests, on a framework that has gained fields and methods.

fn open_btls_and_tell(host: &Host) -> Result<mica_framework::Btls> {
    use mica_framework::{Value, abi, btl};

    let tell = |module: &btl::Module| {
        let (name, field) = (module.name(), module.caps().novel);
        println!("{name}: field {field}, method {}", module.novel());
    };
    println!("host: field {}, method {}", host.job().novel, host.novel());
    if let Ok(path) = std::env::var("OLDER_BTL") {
        // Here this copy of the framework is the host, with its own check of the layouts.
        let older = unsafe { abi::load(path.as_ref(), tracing::Level::ERROR.into()) }?;
        let identity = abi::Identity::new("loaded by the newer framework", 0, false);
        tell(&older.open_btl(&identity, &[Value::Integer(1024)], host)?[0]);
    }
    let btls = host.open_btls()?;
    btls.modules.iter().for_each(tell);
    Ok(btls)
}
