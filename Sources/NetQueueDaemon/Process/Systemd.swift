internal import CSystemd
import Glibc
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

/// Wraps libsystemd's readiness, watchdog and socket activation calls. They do nothing when systemd is not in charge.
enum Systemd {
    /// Whether systemd listens for notifications. If not, the status line is never computed.
    static var isSupervising: Bool { getenv("NOTIFY_SOCKET") != nil }

    /// How often ``feedWatchdog()`` should be called, if the unit has a watchdog: three times in each period.
    static var watchdogInterval: Duration? {
        var microseconds: UInt64 = 0
        return sd_watchdog_enabled(0, &microseconds) > 0 ? .microseconds(microseconds / 3) : nil
    }

    /// Also ends a reload, whether or not it succeeded.
    static func ready() { sd_notify(0, "READY=1") }

    static func reloading() {
        var now = timespec()
        clock_gettime(CLOCK_MONOTONIC, &now)
        sd_notify(0, "RELOADING=1\nMONOTONIC_USEC=\(now.tv_sec * 1_000_000 + now.tv_nsec / 1000)")
    }

    /// Also asks for that much time, in case the unit's `TimeoutStopSec` is shorter.
    static func stopping(within time: Duration) {
        sd_notify(0, "STOPPING=1\nEXTEND_TIMEOUT_USEC=\(time.milliseconds * 1000)")
    }

    /// Sets the line that `systemctl status` shows.
    static func status(_ line: String) { sd_notify(0, "STATUS=\(line.printable)") }

    static func feedWatchdog() { sd_notify(0, "WATCHDOG=1") }

    /// Feeds the watchdog and extends the start or stop timeout while long work, such as a recovery, makes progress.
    static func keepAliveDuringLongWork() {
        guard isSupervising else { return }
        let extra = Duration.seconds(120)
        WatchdogProgress.observe(every: min(watchdogInterval ?? extra, .seconds(3)) / 3) {
            sd_notify(0, "WATCHDOG=1\nEXTEND_TIMEOUT_USEC=\(extra.milliseconds * 1000)")
        }
    }

    /// The socket that systemd passed, if it did. Call this once.
    static func takeListener() throws -> ListeningSocket? {
        let count = sd_listen_fds(0)
        guard count > 0 else { return nil }
        guard count == 1, sd_is_socket_unix(SD_LISTEN_FDS_START, Int32(SOCK_STREAM.rawValue), 1, nil, 0) > 0 else {
            throw InputError(
                "systemd must pass exactly one listening Unix socket; "
                    + "give the socket unit one ListenStream= with a path, and Accept=no")
        }
        return try ListeningSocket(inheriting: SD_LISTEN_FDS_START)
    }
}

// The background tasks that report to systemd. Each runs until it is cancelled.
extension DaemonComponents {
    /// Feeds the watchdog only after a query that needs the event loop, the dispatcher's lock and the store's
    /// thread. If any of them hangs, systemd restarts the daemon. An error from the store still counts as an answer,
    /// since a restart would not fix it and status reports it.
    func runWatchdog() async {
        guard let interval = Systemd.watchdogInterval else { return }
        repeat {
            _ = queue.activity(of: [])
            do { _ = try await queue.totals() } catch { Log.debug("the store answered the watchdog: \(error)") }
            Systemd.feedWatchdog()
        } while (try? await SystemTime().sleep(for: interval)) != nil
    }

    /// Keeps the line in `systemctl status` up to date, at most once a second and only after a change.
    func showStatusLine() async {
        guard Systemd.isSupervising else { return }
        let subscription = queue.events.observe { [statusLineTimer, clock = queue.traits.clock] _ in
            statusLineTimer.fire(by: clock.now + .seconds(1))
        }
        defer { subscription.cancel() }
        var shown: String?
        repeat {
            let start = ContinuousClock.now
            let line: String
            do { line = try await status().line } catch { line = "The store is failing: \(error)" }
            if exchange(&shown, with: line) != line, !Task.isCancelled { Systemd.status(line) }
            await StatusView.rest(afterBuildingFor: start.duration(to: .now))
        } while (try? await statusLineTimer.wait()) != nil
    }
}

extension StatusView {
    /// Such as "12 waiting, 1 failed. https://shop.example is offline: …".
    var line: String {
        let counts = [(jobs.waiting + jobs.running, "waiting"), (jobs.held, "held"), (jobs.failed, "failed")]
            .filter { $0.0 > 0 }.map { "\($0) \($1)" }
        let more = problems.count > 1 ? ["See netqueue status for \(problems.count - 1) more."] : []
        let backlog = counts.isEmpty ? "Nothing is waiting." : counts.joined(separator: ", ") + "."
        return ([backlog] + problems.prefix(1).map(\.cause) + more).joined(separator: " ")
    }
}
