package struct NeverHappened: Error, CustomStringConvertible {
    package let description: String
}

/// Waits until `condition` holds. The deadline only keeps a broken test from hanging.
package func eventually(
    _ what: String = "the condition", file: String = #fileID, line: Int = #line,
    isolation: isolated (any Actor)? = #isolation, _ condition: () async throws -> Bool
) async throws {
    let deadline = ContinuousClock.now + .seconds(60)
    while try await !condition() {
        guard ContinuousClock.now < deadline else {
            throw NeverHappened(description: "\(file):\(line): gave up on \(what)")
        }
        try await Task.sleep(for: .milliseconds(1))
    }
}
