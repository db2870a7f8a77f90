import Glibc

/// Logs each request as it ends, with secrets hidden unless asked.
public struct TrafficLog: RequestPart {
    /// What this part stands for.
    public let parts: Parts

    /// Writes each ``Trace/report(revealingSecrets:)`` to `sink`, or else to standard error.
    public init(revealingSecrets: Bool = false, to sink: (@Sendable (String) -> Void)? = nil) {
        let sink = sink ?? { text in _ = write(STDERR_FILENO, text + "\n", text.utf8.count + 1) }
        parts = .change { $0.observers.append { sink($0.report(revealingSecrets: revealingSecrets)) } }
    }
}
