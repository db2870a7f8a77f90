import NetQueue
import NetQueueTesting
import Testing

private enum Note {
    struct Add: DurableEndpoint, Storable {
        var label = "note"
        var request: Request<Void> { Request(.post, "notes") }
    }
}

enum Shelf<Item> {}

extension Shelf {
    struct Add: DurableEndpoint, Storable {
        var label = "shelf"
        var request: Request<Void> { Request(.post, "shelves") }
    }
}

private struct Draft<Item>: Storable {
    let label: String
}

extension Header {
    struct Saved: Storable {
        let label: String
    }
}

/// The names that types are stored under by default. They must never change, nor differ between two runs.
@Suite struct StoredNameTests {
    @Test func aNameHasTheEnclosingTypesAndNoModule() {
        struct Local: Storable { let label: String }
        #expect(RenameTodo.kind == "RenameTodo")
        #expect(Note.Add.kind == "Note.Add")
        #expect(Note.Add.collection == "Note.Add")
        #expect(Shelf<[Todo]>.Add.kind == "Shelf.Add")
        #expect(Shelf<() -> Todo>.Add.kind == "Shelf.Add")
        #expect(Draft<Todo>.collection == "Draft<Todo>")
        #expect(Header.Saved.collection == "Header.Saved")
        #expect(Local.collection == "StoredNameTests.Local")
    }

    @Test func typesOfOneNameUnderTwoModelsStayApart() async throws {
        let storage = TransientStorage()
        try await storage.store(Note.Add())
        try await storage.store(Shelf<Int>.Add())
        #expect(try await storage.items(Note.Add.self).map(\.label) == ["note"])

        let transport = FakeTransport()
        transport.goOffline()
        let client = try transport.client()
        let queue = try await RequestQueue.embedded(store: .transient)
        try await queue.enqueue(Note.Add(), using: client)
        try await queue.enqueue(Shelf<Int>.Add(), using: client)
        #expect(try await queue.pending(Note.Add.self, using: client).map(\.endpoint.label) == ["note"])
        try await queue.close()
    }
}
