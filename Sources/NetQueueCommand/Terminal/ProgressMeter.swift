import NetQueueCore
import NetQueueWire
import Synchronization

/// A progress line on standard error. It appears only on a terminal, and only for work that outlasts `initialDelay`.
final class ProgressMeter: Sendable {
    private static let initialDelay = Duration.milliseconds(300)
    private static let interval = Duration.milliseconds(100)

    private let label: String
    private let start = ContinuousClock.now
    private let lastDrawn = Mutex<ContinuousClock.Instant?>(nil)

    init?(_ label: String, unless isSilent: Bool = false) {
        guard !isSilent, Output.error.capabilities.isInteractive else { return nil }
        self.label = label
    }

    func show(_ done: Int, of total: Int?) {
        draw { Self.line(label, done: done, total: total, elapsed: $0, width: Output.error.width - 1) }
    }

    /// Shows a queued transfer, whose rate the daemon has measured.
    func show(_ progress: JobView.Progress, as label: String) {
        draw { _ in
            Self.line(
                label, done: progress.done, total: progress.total, rate: progress.rate.map(Double.init),
                width: Output.error.width - 1)
        }
    }

    func show(_ detail: TextLine) {
        draw { "\(label) \(Duration.seconds($0.components.seconds).roughText, .faint)  \(detail)" }
    }

    /// Runs `work`, and shows the elapsed time whenever no progress has been reported for about a second.
    @MainActor
    static func during<Value>(_ label: String, _ work: (ProgressMeter?) async throws -> Value) async rethrows -> Value {
        guard let meter = ProgressMeter(label) else { return try await work(nil) }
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
            if lastDrawn.take() != nil { try? Output.error.write("\r\u{1B}[K") }
        }
    }

    static func line(_ label: String, done: Int, total: Int?, elapsed: Duration, width: Int) -> TextLine {
        line(label, done: done, total: total, rate: Double(done) / max(elapsed.seconds, 0.001), width: width)
    }

    /// `rate` is in bytes a second.
    static func line(_ label: String, done: Int, total: Int?, rate: Double?, width: Int) -> TextLine {
        let speed = rate.map { Int(min($0, 1e15)).asByteSize + "/s" } ?? ""
        guard let total, total > 0 else { return "\(label)  \(done.asByteSize)  \(speed, .faint)" }
        let share = min(1, Double(done) / Double(total))
        let cells = max(0, min(30, width - 54 - max(8, label.count)))
        let filled = Int(share * Double(cells))
        let bar = TextLine(String(repeating: "█", count: filled), .accent)
        let rest = TextLine(String(repeating: "░", count: cells - filled), .faint)
        let seconds = min(Double(total - done) / max(rate ?? 0, 1), Duration.longest.seconds).rounded(.up)
        let left = done < total && rate ?? 0 > 0 ? "  \(Duration.seconds(seconds).roughText) left" : ""
        return
            "\(label) \(bar)\(rest) \(Int(share * 100))%  \(done.asByteSize) of \(total.asByteSize)  \(speed + left, .faint)"
    }

    private func draw(_ line: (_ elapsed: Duration) -> TextLine) {
        let now = ContinuousClock.now
        lastDrawn.withLock { lastDrawn in
            guard now >= lastDrawn.map({ $0 + Self.interval }) ?? start + Self.initialDelay else { return }
            lastDrawn = now
            let text = line(now - start).truncated(to: Output.error.width - 1).rendered(for: Output.error.capabilities)
            try? Output.error.write("\r\(text)\u{1B}[K")
        }
    }
}
