//! What an admitted request holds until its work has ended. Settling and releasing go through it.

mod giving_up;
mod response;
mod slots;

use self::response::ResponseWatch;
pub(super) use self::slots::Slots;
use super::{BodyWatch, call::SharedCall, sessions::Registration, settlement::End};
use crate::{refusal::Fields, sync::Timer};

/// Most requests need none. Dropping it releases all that it holds.
#[derive(Default)]
pub(crate) struct Permit {
    pub(super) slots: Option<Slots>,
    pub(super) call: Option<Registration>,
    /// Whether the result matters even after a cancellation, which a server can ignore.
    pub(super) needs_result: bool,
    pub(super) outlasts_client: bool,
    response: ResponseWatch,
    extras: Option<Box<Extras>>,
}

/// What a permit seldom holds.
#[derive(Default)]
pub(super) struct Extras {
    pub(super) fields: Option<Fields>,
    pub(super) large_body: Option<BodyWatch>,
    /// For a GET that resumes a stream, the session's calls that it may bring answers to.
    pub(super) resumed_calls: Vec<SharedCall>,
    /// The calls that the request cancels. They run on unless the server accepts it.
    pub(super) cancelled_calls: Vec<SharedCall>,
    /// It runs from when the server accepted the call's cancellation.
    cancelling: Option<Timer>,
    /// It runs from when the client left.
    hang_up: Option<Timer>,
}

impl Permit {
    pub(super) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Whether the work goes on if the client hangs up, so that the response must be seen out.
    #[inline]
    pub(crate) fn outlasts_client(&self) -> bool {
        self.outlasts_client
    }

    /// From here on, an error earns no refund.
    pub(crate) fn client_left(&self) {
        self.call.iter().for_each(|call| call.client_left());
    }

    /// The inner service failed, and there is no response.
    pub(crate) fn fail(self) {
        self.finish(End::ServerFailure);
    }

    #[inline]
    fn finish(&self, end: End) {
        if let Some(call) = self.call.as_ref().filter(|_| !self.response.is_answered) {
            call.finish(end);
        }
    }
}

/// The call is settled before its slots go, so that whoever gets them meets its cost.
impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        self.finish(End::Unknown);
    }
}
