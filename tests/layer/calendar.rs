//! Quotas that reset with the calendar.

use mcp_rate_limit::{Builder, Calendar, Key, Quota, Rule, UserId};

use crate::support::*;

fn starting(date: &str, quota: Quota) -> Builder {
    let date: jiff::Timestamp = date.parse().unwrap();
    policy(roomy().rule(Rule::new("r").key(Key::User).quota(quota)))
        .start_time(std::time::UNIX_EPOCH + seconds(date.as_second() as u64))
}

#[tokio::test(start_paused = true)]
async fn quota_comes_back_whole_at_the_boundary_in_its_time_zone() {
    let cases = [
        ("2027-01-31T23:00:00Z", "UTC", Calendar::Month, 1),
        ("2028-02-28T00:00:00Z", "UTC", Calendar::Month, 48),
        ("2027-01-31T22:00:00Z", "Europe/Berlin", Calendar::Month, 1),
        // A Monday, and a Sunday.
        ("2027-01-04T00:00:00Z", "UTC", Calendar::Week, 7 * 24),
        (
            "2027-01-10T12:00:00-05:00",
            "America/New_York",
            Calendar::Week,
            12,
        ),
        // Daylight saving starts, and ends.
        (
            "2027-03-28T00:00:00+01:00",
            "Europe/Berlin",
            Calendar::Day,
            23,
        ),
        (
            "2027-10-31T00:00:00+02:00",
            "europe/berlin",
            Calendar::Day,
            25,
        ),
        // In Cuba it skips midnight itself.
        (
            "2027-03-13T12:00:00-05:00",
            "America/Havana",
            Calendar::Day,
            12,
        ),
    ];
    for (date, zone, unit, hours) in cases {
        let app = App::with(starting(date, Quota::calendar(3, unit)).time_zone(zone));
        assert_eq!(app.served(5, |_| call("t")).await, 3);
        assert_eq!(app.send(call("t")).await.wait(), hours * 3600, "{date}");
        tokio::time::advance(seconds(hours * 3600 - 1)).await;
        assert_eq!(app.send(call("t")).await.wait(), 1, "{date}");
        tokio::time::advance(seconds(1)).await;
        assert_eq!(app.served(5, |_| call("t")).await, 3, "{date}");
    }
}

#[tokio::test(start_paused = true)]
async fn new_time_zone_keeps_the_usage_until_its_own_boundary() {
    for (zone, hours) in [("Europe/Berlin", 11), ("America/New_York", 17)] {
        let limits = || starting("2027-01-31T12:00:00Z", Quota::calendar(3, Calendar::Month));
        let layer = limits().build().unwrap();
        let app = App::behind(&layer);
        assert_eq!(app.served(5, |_| call("t")).await, 3);
        layer.handle().reload(limits().time_zone(zone)).unwrap();
        assert_eq!(app.send(call("t")).await.wait(), hours * 3600);
        tokio::time::advance(seconds(hours * 3600)).await;
        assert_eq!(app.served(5, |_| call("t")).await, 3, "{zone}");
    }
}

#[test]
fn unknown_time_zone_is_named() {
    let error = policy(mcp())
        .time_zone("Europe/Atlantis")
        .build()
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("time_zone") && error.contains("Europe/Atlantis"),
        "{error}"
    );
}

#[cfg(feature = "config")]
#[test]
fn month_is_the_calendars_and_days_and_weeks_slide() {
    let quota = |text: &str| text.parse::<Quota>().unwrap();
    assert_eq!(quota("1000/month"), Quota::calendar(1000, Calendar::Month));
    assert_eq!(
        quota("1_000 per Calendar  Week"),
        Quota::calendar(1000, Calendar::Week)
    );
    assert_eq!(
        [quota("9/day"), quota("9/week")],
        [Quota::per_day(9), Quota::new(9, seconds(7 * 86_400))]
    );
    assert_eq!(quota(" Unlimited "), Quota::unlimited());
}

#[tokio::test(start_paused = true)]
async fn identitys_usage_of_a_long_quota_is_never_evicted() {
    for quota in [Quota::calendar(100, Calendar::Month), Quota::per_day(100)] {
        let app = App::with(starting("2027-01-01T00:00:00Z", quota).max_callers(16));
        let by = |user: u32| call("t").with(UserId::new(user.to_string()));
        app.send(by(0)).await;
        app.served(500, |at| by(at + 1)).await;
        assert_eq!(app.served(200, |_| by(0)).await, 99, "{quota}");
    }
}

#[tokio::test(start_paused = true)]
async fn request_that_waits_for_the_boundary_runs_then_and_pays_the_new_day() {
    let date: jiff::Timestamp = "2027-01-31T23:59:55Z".parse().unwrap();
    let daily = Rule::new("r").quota(Quota::calendar(1, Calendar::Day));
    let app = App::with(
        policy(roomy().rule(daily.wait(seconds(10))))
            .start_time(std::time::UNIX_EPOCH + seconds(date.as_second() as u64)),
    );
    let start = tokio::time::Instant::now();
    assert_eq!(app.status(call("t")).await, 200);
    assert_eq!(app.status(call("t")).await, 200);
    assert_eq!(start.elapsed().as_secs(), 5);
    assert_eq!(app.status(call("t")).await, 429);
}
