import NetQueueCore
import Synchronization

/// One line of progress on standard error. It appears only on a terminal, and only once the work has proved slow.
final class Meter: Sendable {
    private static let patience = Duration.milliseconds(300)
    private static let interval = Duration.milliseconds(100)

    private let label: String
    private let start = ContinuousClock.now
    private let lastDrawn = Mutex<ContinuousClock.Instant?>(nil)

    init?(_ label: String, unless isSilent: Bool = false) {
        guard !isSilent, Output.error.appearance.isInteractive else { return nil }
        self.label = label
    }

    func show(_ done: Int, of total: Int?) {
        draw { Self.line(label, done: done, total: total, elapsed: $0, width: Output.error.width - 1) }
    }

    func show(_ detail: Line) {
        draw { "\(label) \(Duration.seconds($0.components.seconds).roughText, .faint)  \(detail)" }
    }

    /// Runs `work`, and shows the time passing whenever it has no progress to report.
    @MainActor
    static func during<Value>(_ label: String, _ work: (Meter?) async throws -> Value) async rethrows -> Value {
        guard let meter = Meter(label) else { return try await work(nil) }
        let ticker = Task {
            while (try? await Task.sleep(for: .seconds(1))) != nil, !Task.isCancelled {
                if meter.lastDrawn.withLock({ $0 ?? meter.start }) + .milliseconds(900) < .now { meter.show("") }
            }
        }
        defer {
            ticker.cancel()
            meter.clear()
        }
        return try await work(meter)
    }

    func clear() {
        lastDrawn.withLock { lastDrawn in
            if lastDrawn != nil { try? Output.error.write("\r\u{1B}[K") }
            lastDrawn = nil
        }
    }

    static func line(_ label: String, done: Int, total: Int?, elapsed: Duration, width: Int) -> Line {
        let rate = Double(done) / max(elapsed.seconds, 0.001)
        let speed = Int(rate).asByteSize + "/s"
        guard let total, total > 0 else { return "\(label)  \(done.asByteSize)  \(speed, .faint)" }
        let share = min(1, Double(done) / Double(total))
        let cells = max(0, min(30, width - 62))
        let filled = Int(share * Double(cells))
        let bar = Line(String(repeating: "█", count: filled), .accent)
        let rest = Line(String(repeating: "░", count: cells - filled), .faint)
        let seconds = min(Double(total - done) / max(rate, 1), Duration.longest.seconds).rounded(.up)
        let left = done < total ? "  \(Duration.seconds(seconds).roughText) left" : ""
        return
            "\(label) \(bar)\(rest) \(Int(share * 100))%  \(done.asByteSize) of \(total.asByteSize)  \(speed + left, .faint)"
    }

    private func draw(_ line: (_ elapsed: Duration) -> Line) {
        let now = ContinuousClock.now
        lastDrawn.withLock { lastDrawn in
            guard now >= lastDrawn.map({ $0 + Self.interval }) ?? start + Self.patience else { return }
            lastDrawn = now
            let text = line(now - start).truncated(to: Output.error.width - 1).rendered(for: Output.error.appearance)
            try? Output.error.write("\r\(text)\u{1B}[K")
        }
    }
}
