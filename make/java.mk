.PHONY: test-java dist-jar

# make test runs these with the other CTest tests.
test-java: build
	ctest --preset dev --tests-regex '^java/'

dist: dist-jar

dist-jar: setup-library setup-bindings setup-test
	cmake --preset release -DSERRATE_JAVA=ON $(CMAKE_ARGS)
	cmake --build --preset release --target serrate_java_docs
	mkdir -p "$(DIST)"
	cd build/release/java && name="$(DIST)/serrate-$$(sed -n 's/^Implementation-Version: //p' manifest.txt)" && \
	  cp serrate.jar "$$name.jar" && cp resources/META-INF/maven/serrate/serrate/pom.xml "$$name.pom" && \
	  cp serrate-javadoc.jar "$$name-javadoc.jar" && cp serrate-sources.jar "$$name-sources.jar"
