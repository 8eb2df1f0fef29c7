//! The leases that this rank holds on one peer's segments. `regions` is the owner's side.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Asked,
    Granted,
    /// To be given back once its transfers have completed.
    Recalled,
    /// The segment has been deleted.
    Refused,
}

struct Lease {
    generation: u64,
    state: State,
    in_flight: u32,
    recently_used: bool,
}

#[derive(Default)]
pub struct Leases(Vec<Lease>);

impl Leases {
    fn find(&mut self, generation: u64) -> Option<&mut Lease> {
        self.0.iter_mut().find(|lease| lease.generation == generation)
    }

    pub fn state(&mut self, generation: u64) -> Option<State> {
        self.find(generation).map(|lease| lease.state)
    }

    pub fn asked(&mut self, generation: u64) {
        self.0.push(Lease { generation, state: State::Asked, in_flight: 0, recently_used: true });
    }

    /// Takes the owner's answer or recall. One that crossed our release changes nothing.
    pub fn update(&mut self, generation: u64, new: State) {
        let expected = if new == State::Recalled { State::Granted } else { State::Asked };
        if let Some(lease) = self.find(generation).filter(|lease| lease.state == expected) {
            (lease.state, lease.recently_used) = (new, true);
        }
    }

    pub fn started(&mut self, generation: u64) {
        if let Some(lease) = self.find(generation) {
            lease.in_flight += 1;
            lease.recently_used = true;
        }
    }

    pub fn completed(&mut self, generation: u64) {
        if let Some(lease) = self.find(generation) {
            lease.in_flight -= 1;
        }
    }

    /// Gives up what has not been used since the last call, so that an owner rarely has to wait
    /// for a rank that is stopped.
    pub fn expire(&mut self) {
        self.0.retain_mut(|lease| {
            let idle = !std::mem::take(&mut lease.recently_used) && lease.in_flight == 0;
            if idle && lease.state == State::Granted {
                lease.state = State::Recalled;
            }
            !(idle && lease.state == State::Refused)
        });
    }

    /// Forgets one lease that can go back to its owner now, and gives its generation.
    pub fn take_returnable(&mut self) -> Option<u64> {
        let returnable = |lease: &Lease| lease.state == State::Recalled && lease.in_flight == 0;
        Some(self.0.swap_remove(self.0.iter().position(returnable)?).generation)
    }
}
