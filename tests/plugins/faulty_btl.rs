// Appended to the btl template by the tests: the same btl, with the fault that a parameter names.

#[derive(Params)]
pub struct FaultyConfig {
    /// What goes wrong.
    #[param(default = "")]
    fault: String,
    #[param(flatten)]
    sound: Config,
}

pub struct Faulty {
    sound: Sockets,
    fault: String,
    sends: u32,
    held: Option<(Header, Vec<u8>)>,
}

impl Btl for Faulty {
    type Params = FaultyConfig;

    fn open(config: &FaultyConfig, host: &Host) -> Result<Vec<Self>> {
        assert_ne!(config.fault, "panics_at_once");
        let wrap = |sound| Self {
            sound,
            fault: config.fault.clone(),
            sends: 0,
            held: None,
        };
        let modules = Sockets::open(&config.sound, host)?;
        Ok(modules.into_iter().map(wrap).collect())
    }

    fn caps(&self) -> Caps {
        self.sound.caps()
    }

    fn address(&self) -> Vec<u8> {
        self.sound.address()
    }

    fn connect(&mut self, peer: &Peer, addresses: &[&[u8]]) -> Result<()> {
        self.sound.connect(peer, addresses)
    }

    fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        self.sends += 1;
        match (self.fault.as_str(), self.sends) {
            ("drops", 9) => Sent::Yes,
            ("reorders", 9) => {
                self.held = Some((header, payload.to_vec()));
                Sent::Yes
            }
            ("corrupts", 9) => self.sound.send(to, header, &vec![0; payload.len()]),
            ("panics", 9) => panic!("as asked"),
            ("crashes", 9) => std::process::exit(0),
            ("hangs", 9) => loop {
                std::thread::park();
            },
            _ => {
                let sent = self.sound.send(to, header, payload);
                if let Some((header, payload)) = self.held.take() {
                    let _ = self.sound.send(to, header, &payload);
                }
                sent
            }
        }
    }

    fn progress(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        if self.fault == "interrupts_unannounced" {
            inbox.interrupted(PeerId(0), Error::failed("as asked"));
        }
        self.sound.progress(inbox)
    }

    fn lend(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        match self.fault.as_str() {
            "garbles_zero_copy" => self.send(to, header, &vec![0; payload.len()]),
            _ => self.send(to, header, payload),
        }
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        match self.fault.as_str() {
            "never_wakes" => {}
            "never_sleeps" => wait.ready(),
            _ => self.sound.before_sleep(wait),
        }
    }
}
