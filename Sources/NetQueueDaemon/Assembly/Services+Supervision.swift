import NetQueueCore
import NetQueueJobs
import NetQueueWire

// What the daemon keeps telling systemd. Each of these runs until its task is cancelled.
extension Services {
    /// A snapshot passes through the loop, the worker and the store's thread, so if any of them hangs, systemd
    /// restarts the daemon. A store that answers with an error is not helped by that, and status reports it.
    func feedWatchdog() async {
        guard let interval = Systemd.watchdogInterval else { return }
        repeat {
            do { _ = try await queue.snapshot() } catch { Log.debug("the store answered the watchdog: \(error)") }
            Systemd.feedWatchdog()
        } while (try? await SystemTime().sleep(for: interval)) != nil
    }

    /// Keeps the line in `systemctl status` up to date, at most once a second and only after a change.
    func showStatusLine() async {
        guard Systemd.isSupervising else { return }
        let subscription = queue.events.observe { [statusAlarm, clock = queue.traits.clock] _ in
            statusAlarm.fire(by: clock.now + .seconds(1))
        }
        defer { subscription.cancel() }
        var shown: String?
        repeat {
            let line: String
            do { line = try await status().line } catch { line = "The store is failing: \(error)" }
            if exchange(&shown, with: line) != line, !Task.isCancelled { Systemd.status(line) }
        } while (try? await statusAlarm.wait()) != nil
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
