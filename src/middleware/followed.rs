//! Keeps a permit with its response. After a hang-up it sees the response out, so that a slot lasts
//! as long as the work and a cost is still read.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::{Response, response::Parts};
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use sync_wrapper::SyncWrapper;

use crate::{
    engine::{Answer, Permit},
    sync::spawn,
};

/// How many frames are read within `drop`, which spares most complete responses a task.
const FRAMES_AT_ONCE: usize = 4;

pin_project! {
    /// One allocation holds the permit, the response's future, and later its body.
    pub(super) struct Exchange<R, F: ?Sized> {
        #[pin]
        body: Option<R>,
        // `None` once it has been released.
        permit: Option<Permit>,
        #[pin]
        future: F,
    }
}

/// If this is dropped while its permit outlasts the client, the exchange goes on by itself.
pub(super) struct Followed<R, F: ?Sized> {
    /// `None` once it has been handed on.
    exchange: Option<Pin<Box<Exchange<R, F>>>>,
    see_out: fn(Pin<Box<Exchange<R, F>>>),
}

/// The wrapper keeps a body `Sync` whatever its future was.
type FutureSlot<F> = SyncWrapper<Option<F>>;
/// The future's place, once that is empty and its type no longer matters.
type Emptied = dyn Send + Sync;

pub(super) type FollowedFuture<R, F> = Followed<R, FutureSlot<F>>;
pub(super) type FollowedBody<R> = Followed<R, Emptied>;

impl<R, F: ?Sized> Followed<R, F> {
    #[inline]
    pub(super) fn exchange(&mut self) -> Pin<&mut Exchange<R, F>> {
        let exchange = self.exchange.as_mut();
        exchange
            .expect("it is not used once it is handed on")
            .as_mut()
    }

    #[inline]
    pub(super) fn body(&self) -> Option<&R> {
        self.exchange.as_ref()?.body.as_ref()
    }
}

impl<R, F: ?Sized> Drop for Followed<R, F> {
    #[inline]
    fn drop(&mut self) {
        // What has panicked must not be polled again.
        if let Some(exchange) = self.exchange.take()
            && let Some(permit) = exchange.permit.as_ref().filter(|it| it.outlasts_client())
            && !std::thread::panicking()
        {
            permit.client_left();
            (self.see_out)(exchange);
        }
    }
}

impl<R, F, E> FollowedFuture<R, F>
where
    F: Future<Output = Result<Response<R>, E>> + Send + 'static,
    R: Body<Data = Bytes> + Send + 'static,
{
    #[inline]
    pub(super) fn new(future: F, permit: &mut Option<Permit>) -> Self {
        let see_out = |mut exchange: Pin<Box<Exchange<R, FutureSlot<F>>>>| {
            spawn(async move {
                exchange.as_mut().start_seeing_out();
                let response = poll_fn(|cx| match exchange.as_mut().poll_future(cx) {
                    Poll::Ready(result) => Poll::Ready(result.ok()),
                    Poll::Pending => exchange.as_mut().poll_abort(cx).map(|_| None),
                });
                if let Some(response) = response.await {
                    let (mut head, body) = response.into_parts();
                    exchange.as_mut().see_head(&mut head, &body);
                    exchange.as_mut().replace_future(body);
                    drain(exchange).await;
                }
            });
        };
        // With the allocation made first, the exchange is built in place and not copied there.
        let exchange = Box::write(
            Box::new_uninit(),
            Exchange {
                body: None,
                permit: permit.take(),
                future: SyncWrapper::new(Some(future)),
            },
        );
        Self {
            exchange: Some(exchange.into()),
            see_out,
        }
    }

    /// Goes on with the response's body.
    #[inline]
    pub(super) fn follow_body(&mut self, body: R) -> FollowedBody<R> {
        let see_out = |mut exchange: Pin<Box<Exchange<R, Emptied>>>| {
            let cx = &mut Context::from_waker(Waker::noop());
            if exchange.as_mut().poll_drained(cx).is_pending() {
                spawn(drain(exchange));
            }
        };
        self.exchange().replace_future(body);
        let exchange = self.exchange.take();
        Followed {
            exchange: exchange.map(|exchange| -> Pin<Box<Exchange<R, Emptied>>> { exchange }),
            see_out,
        }
    }
}

impl<R, F: Future> Exchange<R, FutureSlot<F>> {
    #[inline]
    pub(super) fn poll_future(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let future = self.project().future.get_pin_mut().as_pin_mut();
        future.expect("it stays until its body comes").poll(cx)
    }

    #[inline]
    fn replace_future(self: Pin<&mut Self>, body: R) {
        let mut exchange = self.project();
        exchange.future.get_pin_mut().set(None);
        exchange.body.set(Some(body));
    }
}

impl<R: Body<Data = Bytes>, F: ?Sized> Exchange<R, F> {
    /// As [`Permit::poll_abort`]. The permit is then released.
    pub(super) fn poll_abort(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        let permit = self.project().permit;
        let answer = ready!(
            permit
                .as_mut()
                .map_or(Poll::Pending, |it| it.poll_abort(cx))
        );
        *permit = None;
        Poll::Ready(answer)
    }

    /// The inner service failed, and there is no response.
    pub(super) fn fail(self: Pin<&mut Self>) {
        let permit = self.project().permit.take();
        permit.into_iter().for_each(Permit::fail);
    }

    /// Shows the permit the response's head, and says whether it must follow the body too.
    #[inline]
    pub(super) fn see_head(self: Pin<&mut Self>, head: &mut Parts, body: &R) -> bool {
        let permit = self.project().permit;
        if let Some(held) = permit {
            if !held.see_head(head) {
                *permit = None;
            } else if body.is_end_stream() {
                held.see_end(false);
                *permit = None;
            }
        }
        permit.is_some()
    }

    /// Polls the body, and shows the permit what comes. If the permit cuts the body off, it ends there.
    #[inline(always)]
    pub(super) fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, R::Error>>> {
        let exchange = self.project();
        let (mut body, permit) = (exchange.body, exchange.permit);
        let Some(mut open_body) = body.as_mut().as_pin_mut() else {
            return Poll::Ready(None);
        };
        let Some(held) = permit else {
            return open_body.poll_frame(cx);
        };
        let polled = open_body.as_mut().poll_frame(cx);
        if let Poll::Ready(frame) = &polled {
            if let Some(Ok(frame)) = frame
                && let Some(data) = frame.data_ref()
            {
                held.see_data(data);
            }
            if !matches!(frame, Some(Ok(_))) || open_body.is_end_stream() {
                held.see_end(matches!(frame, Some(Err(_))));
                *permit = None;
                return polled;
            }
        }
        if held.poll_cut_off(cx).is_ready() {
            *permit = None;
            body.set(None);
            if polled.is_pending() {
                return Poll::Ready(None);
            }
        }
        polled
    }

    fn start_seeing_out(self: Pin<&mut Self>) {
        let permit = self.project().permit;
        permit.iter_mut().for_each(Permit::start_seeing_out);
    }

    /// Reads some frames, and is ready when the permit has been released.
    fn poll_drained(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        for _ in 0..FRAMES_AT_ONCE {
            if self.permit.is_none() {
                return Poll::Ready(());
            }
            ready!(self.as_mut().poll_frame(cx));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

async fn drain<R: Body<Data = Bytes>>(mut exchange: Pin<Box<Exchange<R, Emptied>>>) {
    exchange.as_mut().start_seeing_out();
    poll_fn(|cx| exchange.as_mut().poll_drained(cx)).await;
}
