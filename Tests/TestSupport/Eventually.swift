package struct NeverHappened: Error, CustomStringConvertible {
    package let description: String
}

/// Waits until `condition` holds. The deadline only keeps a broken test from hanging.
package func eventually(
    _ what: String = "the condition", file: String = #fileID, line: Int = #line,
    isolation: isolated (any Actor)? = #isolation, _ condition: () async throws -> Bool
) async throws {
    let deadline = ContinuousClock.now + .seconds(60)
    var looks = 0
    while try await !condition() {
        looks += 1
        // Other tests may have kept this one from running, so time alone is no reason to give up.
        guard ContinuousClock.now < deadline || looks < 1000 else {
            throw NeverHappened(description: "\(file):\(line): gave up on \(what)")
        }
        try await Task.sleep(for: .milliseconds(1))
    }
}
