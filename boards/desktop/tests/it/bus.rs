//! Several clients on one socket, some of them ill-behaved.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::{fs, iter, thread};

use pq_sig::Tier;
use pqsk_desktop::{Error, Key, Options, Touch};

use crate::rig::{Account, PATIENCE, Rig, suite};

const PING: u8 = 0x81;
const INIT: u8 = 0x86;
const CBOR: u8 = 0x90;
const ERROR: u8 = 0xBF;
const SELECTION: u8 = 0x0B;
const CANCELLED: u8 = 0x2D;

/// A client that is told exactly which bytes to send.
struct Raw {
    stream: UnixStream,
    channel: [u8; 4],
}

impl Raw {
    fn connect(rig: &Rig) -> Self {
        let stream = UnixStream::connect(rig.path("key.sock")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut raw = Self {
            stream,
            channel: [0xFF; 4],
        };
        raw.send(&[INIT, 0, 8]);
        raw.channel = raw.receive()[15..19].try_into().unwrap();
        raw
    }

    fn packet(&self, body: &[u8]) -> Vec<u8> {
        [&self.channel, body, &[0; 60][body.len()..]].concat()
    }

    fn send(&mut self, body: &[u8]) {
        self.stream.write_all(&self.packet(body)).unwrap();
    }

    fn receive(&mut self) -> [u8; 64] {
        let mut packet = [0; 64];
        self.stream.read_exact(&mut packet).unwrap();
        assert_eq!(packet[..4], self.channel, "another client's answer");
        packet
    }

    fn expect(&mut self, body: &[u8]) {
        assert_eq!(self.receive()[..], self.packet(body));
    }
}

#[test]
fn clients_sign_in_side_by_side() {
    let rig = Rig::new();
    let sign_in_often = || {
        let mut account = Account::register(&rig, suite("sdmss-128"));
        for _ in 0..5 {
            assert_eq!(account.sign_in(&rig, true), Tier::Shallow);
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(sign_in_often))));
}

#[test]
fn half_a_report_holds_up_nobody() {
    let rig = Rig::new();
    let mut slow = Raw::connect(&rig);
    let ping = slow.packet(&[PING, 0, 1, 42]);
    slow.stream.write_all(&ping[..10]).unwrap();
    rig.client().info().unwrap();
    slow.stream.write_all(&ping[10..]).unwrap();
    slow.expect(&[PING, 0, 1, 42]);
}

#[test]
fn a_prompt_makes_the_key_busy_until_its_client_leaves() {
    let rig = Rig::new();
    let (mut first, mut second) = (Raw::connect(&rig), Raw::connect(&rig));
    rig.control("touch hold");
    first.send(&[CBOR, 0, 1, SELECTION]);
    rig.until_waiting();
    let two_packets = [second.packet(&[PING, 0, 100]), second.packet(&[0])].concat();
    second.stream.write_all(&two_packets).unwrap();
    second.expect(&[ERROR, 0, 1, 0x06]);

    // Closing only its own direction lets the client hear that the prompt did not just time out.
    first.stream.shutdown(Shutdown::Write).unwrap();
    let answer = iter::repeat_with(|| first.receive()).find(|packet| packet[4] == CBOR);
    assert_eq!(answer.unwrap()[5..8], [0, 1, CANCELLED]);
    second.send(&[PING, 0, 0]);
    second.expect(&[PING, 0, 0]);
}

#[test]
fn a_client_that_never_reads_is_dropped() {
    let rig = Rig::new();
    let mut deaf = Raw::connect(&rig);
    let ping = deaf.packet(&[PING, 0, 0]);
    assert!((0..1_000_000).any(|_| deaf.stream.write_all(&ping).is_err()));
    rig.client().info().unwrap();
}

#[test]
fn only_a_dead_socket_is_replaced() {
    let rig = Rig::unplugged();
    let path = rig.path("key.sock");
    let start = || {
        Key::start(
            Options::new(rig.store.clone())
                .socket(&path)
                .touch(Touch::Auto),
        )
    };

    fs::write(&path, "notes").unwrap();
    assert!(matches!(start(), Err(Error::Io { .. })));
    assert_eq!(fs::read(&path).unwrap(), b"notes");
    fs::remove_file(&path).unwrap();

    let live = UnixListener::bind(&path).unwrap();
    assert!(matches!(start(), Err(Error::InUse(_))));
    drop(live);
    let key = start().unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    rig.client().info().unwrap();
    drop(key);
    assert!(!path.exists());
}
