internal import CSystemd
import Glibc
import NetQueueCore
import NetQueueHTTPServer
import NetQueueSystem

/// What the daemon and its service manager tell each other. Without systemd all of it does nothing.
enum Systemd {
    /// Whether anyone is listening, so that a status line is worth working out.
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

    static func stopping() { sd_notify(0, "STOPPING=1") }

    /// Sets the line that `systemctl status` shows.
    static func status(_ line: String) { sd_notify(0, "STATUS=\(line.printable)") }

    static func feedWatchdog() { sd_notify(0, "WATCHDOG=1") }

    /// Feeds the watchdog, and puts off the timeout of a start or a stop, for as long as long work advances.
    static func keepAliveDuringLongWork() {
        guard isSupervising else { return }
        let extra = Duration.seconds(120)
        LongWork.observe(every: min(watchdogInterval ?? extra, .seconds(3)) / 3) {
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
