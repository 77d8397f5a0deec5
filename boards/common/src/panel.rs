//! The prompt and the wink, on whatever buttons and LEDs a board has.

const BLINK_MS: u64 = 250;
const WINK_MS: u64 = 3000;
/// A contact bounces as it opens. It must stay open this long, or one press would count twice.
const SETTLE_MS: u64 = 30;

/// A board's buttons and LEDs.
pub trait Pins {
    /// Whether any button is down.
    fn is_pressed(&self) -> bool;

    /// Turns each LED, from number 0, on or off.
    fn light(&self, is_on: impl Fn(usize) -> bool);
}

/// Call [`update`](Self::update) every few milliseconds while this [is active](Self::is_active).
pub struct Panel<P> {
    pins: P,
    touch: Option<Touch>,
    /// When the prompt shows, which is when a button that has stayed up starts to count.
    shows_at: u64,
    wink_until: Option<u64>,
}

/// A touch is a press that begins after the prompt, so a stuck button approves nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Touch {
    /// A press counts if the button has been up at or after this time.
    AwaitingRelease(u64),
    AwaitingPress,
    Made,
}

impl<P: Pins> Panel<P> {
    /// A panel that shows nothing.
    pub fn new(pins: P) -> Self {
        Self {
            pins,
            touch: None,
            shows_at: 0,
            wink_until: None,
        }
    }

    /// Starts a prompt. A button that is up now may be in the middle of a bounce.
    pub fn ask(&mut self, now_ms: u64) {
        self.shows_at = now_ms + SETTLE_MS;
        self.touch = Some(Touch::AwaitingRelease(self.shows_at));
        self.update(now_ms);
    }

    /// Whether the prompt had its touch by the latest update.
    pub fn is_touched(&self) -> bool {
        self.touch == Some(Touch::Made)
    }

    /// Ends a prompt or a wink.
    pub fn dismiss(&mut self) {
        (self.touch, self.wink_until) = (None, None);
        self.pins.light(|_| false);
    }

    /// Starts a wink.
    pub fn wink(&mut self, now_ms: u64) {
        self.wink_until = Some(now_ms + WINK_MS);
    }

    /// Whether it shows a prompt or a wink.
    pub fn is_active(&self) -> bool {
        self.touch.is_some() || self.wink_until.is_some()
    }

    /// Reads the buttons and moves the lights on: they alternate for a prompt, and blink
    /// together for a wink.
    pub fn update(&mut self, now_ms: u64) {
        let phase = (now_ms / BLINK_MS % 2) as usize;
        match (self.touch, self.wink_until) {
            (Some(touch), _) => {
                self.touch = Some(match (touch, self.pins.is_pressed()) {
                    (Touch::AwaitingRelease(_), true) => Touch::AwaitingRelease(now_ms + SETTLE_MS),
                    (Touch::AwaitingRelease(at), false) if now_ms >= at => Touch::AwaitingPress,
                    (Touch::AwaitingPress, true) => Touch::Made,
                    _ => touch,
                });
                let shows = now_ms >= self.shows_at;
                self.pins.light(|led| shows && led % 2 == phase);
            }
            (None, Some(until)) if now_ms < until => self.pins.light(|_| phase == 0),
            (None, Some(_)) => self.dismiss(),
            (None, None) => {}
        }
    }
}
