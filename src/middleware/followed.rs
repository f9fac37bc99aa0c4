//! Keeps a permit with its response. After a hang-up it sees the response out, so that a slot lasts
//! as long as the work and a cost is still read.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::Response;
use http_body::Body;
use pin_project_lite::pin_project;

use super::response_body::poll_frame_under;
use crate::{engine::Permit, sync::spawn};

/// How many frames are read within `drop`, which spares most complete responses a task.
const FRAMES_AT_ONCE: usize = 4;

/// A response's future or body, with its permit. If it is dropped while the permit outlasts the
/// client, it goes on by itself.
pub(super) struct Followed<T> {
    /// `None` only while it is being dropped.
    pair: Option<Pin<Box<Pair<T>>>>,
    see_out: fn(Pin<Box<Pair<T>>>),
}

pin_project! {
    struct Pair<T> {
        #[pin]
        inner: T,
        // `None` once it has been released or handed on.
        permit: Option<Permit>,
    }
}

impl<T> Pair<T> {
    #[inline]
    fn parts(self: Pin<&mut Self>) -> (Pin<&mut T>, &mut Option<Permit>) {
        let pair = self.project();
        (pair.inner, pair.permit)
    }
}

impl<T> Followed<T> {
    #[inline]
    pub(super) fn parts(&mut self) -> (Pin<&mut T>, &mut Option<Permit>) {
        let pair = self.pair.as_mut().expect("it is taken only in `drop`");
        pair.as_mut().parts()
    }

    #[inline]
    pub(super) fn get(&self) -> &T {
        let pair = self.pair.as_ref().expect("it is taken only in `drop`");
        &pair.inner
    }
}

impl<T> Drop for Followed<T> {
    #[inline]
    fn drop(&mut self) {
        // What has panicked must not be polled again.
        if let Some(pair) = self.pair.take()
            && let Some(permit) = pair.permit.as_ref().filter(|it| it.outlasts_client())
            && !std::thread::panicking()
        {
            permit.client_left();
            (self.see_out)(pair);
        }
    }
}

#[inline]
pub(super) fn future<F, R, E>(inner: F, permit: Option<Permit>) -> Followed<F>
where
    F: Future<Output = Result<Response<R>, E>> + Send + 'static,
    R: Body<Data = Bytes> + Send + 'static,
{
    let see_out = |mut pair: Pin<Box<Pair<F>>>| {
        spawn(async move {
            let (mut future, permit) = pair.as_mut().parts();
            let Some(mut permit) = permit.take() else {
                return;
            };
            permit.start_seeing_out();
            let response = poll_fn(|cx| match future.as_mut().poll(cx) {
                Poll::Ready(result) => Poll::Ready(result.ok()),
                Poll::Pending => permit.poll_abort(cx).map(|_| None),
            });
            if let Some(response) = response.await {
                let (mut head, inner) = response.into_parts();
                let permit = permit.see_head(&mut head).then_some(permit);
                drain(Box::pin(Pair { inner, permit })).await;
            }
        });
    };
    Followed {
        pair: Some(Box::pin(Pair { inner, permit })),
        see_out,
    }
}

#[inline]
pub(super) fn body<R>(inner: R, permit: Option<Permit>) -> Followed<R>
where
    R: Body<Data = Bytes> + Send + 'static,
{
    let see_out = |mut pair: Pin<Box<Pair<R>>>| {
        if poll_drained(pair.as_mut(), &mut Context::from_waker(Waker::noop())).is_pending() {
            spawn(drain(pair));
        }
    };
    Followed {
        pair: Some(Box::pin(Pair { inner, permit })),
        see_out,
    }
}

async fn drain<R: Body<Data = Bytes>>(mut pair: Pin<Box<Pair<R>>>) {
    let (_, permit) = pair.as_mut().parts();
    permit.iter_mut().for_each(Permit::start_seeing_out);
    poll_fn(|cx| {
        // An endless stream that is always ready must meet the deadline too.
        let (_, permit) = pair.as_mut().parts();
        match permit
            .as_mut()
            .is_some_and(|it| it.poll_cut_off(cx).is_ready())
        {
            true => Poll::Ready(()),
            false => poll_drained(pair.as_mut(), cx),
        }
    })
    .await;
}

/// Reads some frames, and is ready when the permit has been released.
fn poll_drained<R: Body<Data = Bytes>>(pair: Pin<&mut Pair<R>>, cx: &mut Context<'_>) -> Poll<()> {
    let (mut body, permit) = pair.parts();
    for _ in 0..FRAMES_AT_ONCE {
        if permit.is_none() {
            return Poll::Ready(());
        }
        std::task::ready!(poll_frame_under(permit, body.as_mut(), cx));
    }
    cx.waker().wake_by_ref();
    Poll::Pending
}
