<?xml version="1.0"?>
<opencv_storage>
  <cascade type_id="opencv-cascade-classifier">
    <stageType>BOOST</stageType>
    <featureType>HAAR</featureType>
    <height>20</height>
    <width>20</width>
    <stageParams>
      <maxWeakCount>9</maxWeakCount>
    </stageParams>
    <featureParams>
      <maxCatCount>0</maxCatCount>
    </featureParams>
    <stageNum>5</stageNum>
    <stages>
      <_>
        <maxWeakCount>9</maxWeakCount>
        <stageThreshold>-1.200000048e+00</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>1 0 0 2.117284060e+00 2 3 1 -9.753086567e-01 -1 -2 2 6.743826866e-01 -3 -4 3 -7.006172657e+00</internalNodes>
            <leafValues>-1.486037493e+00 -1.181354284e+00 1.181354284e+00 1.548461676e+00 -1.548461676e+00</leafValues>
          </_>
          <_>
            <internalNodes>0 1 4 -9.876543283e-01 2 -1 5 -2.037037015e-01 -2 -3 6 -1.395061731e+00</internalNodes>
            <leafValues>-1.075498343e+00 -2.033936977e-01 1.449727178e+00 -1.449727178e+00</leafValues>
          </_>
          <_>
            <internalNodes>0 -1 7 2.901234627e-01</internalNodes>
            <leafValues>1.144973412e-01 -1.144973412e-01</leafValues>
          </_>
          <_>
            <internalNodes>0 -1 8 4.691357911e-01</internalNodes>
            <leafValues>-8.058491349e-02 8.058491349e-02</leafValues>
          </_>
          <_>
            <internalNodes>0 1 9 4.370370388e+00 -1 -2 10 8.888888955e-01</internalNodes>
            <leafValues>1.024234369e-01 8.390536308e-01 -8.390536308e-01</leafValues>
          </_>
          <_>
            <internalNodes>0 1 11 1.481481433e+00 -1 -2 12 5.740740895e-01</internalNodes>
            <leafValues>-8.068121672e-01 6.106410027e-01 -6.106410027e-01</leafValues>
          </_>
          <_>
            <internalNodes>1 0 13 -8.657407165e-01 2 -1 14 9.117283821e+00 -2 -3 15 -1.513888836e+00</internalNodes>
            <leafValues>-5.770754218e-01 -2.332711935e+00 -3.365255296e-01 3.365255296e-01</leafValues>
          </_>
          <_>
            <internalNodes>1 0 16 2.629629612e+00 -1 -2 17 9.629629850e-01</internalNodes>
            <leafValues>9.148298502e-01 7.356870174e-01 -7.356870174e-01</leafValues>
          </_>
          <_>
            <internalNodes>1 0 18 3.209876418e-01 -1 -2 19 1.333333373e+00</internalNodes>
            <leafValues>3.971572518e-01 2.891161740e-01 -2.891161740e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
      <_>
        <maxWeakCount>1</maxWeakCount>
        <stageThreshold>-1.999999881e-01</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>0 -1 20 1.851851821e+00</internalNodes>
            <leafValues>1.325765252e-01 -1.325765252e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
      <_>
        <maxWeakCount>2</maxWeakCount>
        <stageThreshold>-4.071067572e-01</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>1 0 21 8.240740895e-01 2 -1 22 4.969135821e-01 -2 -3 23 1.098765373e+00</internalNodes>
            <leafValues>-1.168393970e+00 6.568374634e-01 -9.227953106e-02 9.227953106e-02</leafValues>
          </_>
          <_>
            <internalNodes>1 2 24 -6.172839403e-01 0 -1 25 6.111111045e-01 -2 -3 26 -6.172839552e-02</internalNodes>
            <leafValues>-8.901138902e-01 8.901138902e-01 1.536338806e+00 -1.536338806e+00</leafValues>
          </_>
        </weakClassifiers>
      </_>
      <_>
        <maxWeakCount>3</maxWeakCount>
        <stageThreshold>-5.660253763e-01</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>0 -1 27 2.716049254e-01</internalNodes>
            <leafValues>-6.815059185e-01 6.815059185e-01</leafValues>
          </_>
          <_>
            <internalNodes>0 -1 28 1.123456836e+00</internalNodes>
            <leafValues>-7.014768124e-01 7.014768124e-01</leafValues>
          </_>
          <_>
            <internalNodes>0 1 29 -3.907407522e+00 -1 -2 30 1.495370388e+00</internalNodes>
            <leafValues>-1.217907190e+00 5.798342824e-01 -5.798342824e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
      <_>
        <maxWeakCount>2</maxWeakCount>
        <stageThreshold>-4.071067572e-01</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>0 1 31 1.703703761e+00 -1 -2 32 1.796296239e+00</internalNodes>
            <leafValues>1.779901683e-01 -1.186866879e+00 1.186866879e+00</leafValues>
          </_>
          <_>
            <internalNodes>2 1 33 -4.629629552e-01 0 3 34 9.259259105e-01 -1 -2 35 3.580246866e-01 -3 -4 36 2.222222328e+00</internalNodes>
            <leafValues>2.601058781e-01 7.540333867e-01 -7.540333867e-01 -6.414794922e-01 6.414794922e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
    </stages>
    <features>
      <_>
        <rects>
          <_>16 2 4 18 -1.000000000e+00</_>
          <_>4 0 13 20 7.500000000e-01</_>
          <_>6 0 11 20 1.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>3 13 16 7 -2.000000000e+00</_>
          <_>7 0 2 11 3.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>13 3 5 13 -7.500000000e-01</_>
          <_>5 7 3 2 3.000000000e+00</_>
          <_>9 7 10 7 2.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>0 1 20 19 -3.000000000e+00</_>
          <_>14 8 1 5 1.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>13 1 6 10 -2.000000000e+00</_>
          <_>10 4 4 10 1.000000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>9 1 7 12 -7.500000000e-01</_>
          <_>12 1 1 10 3.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>2 1 15 16 -1.000000000e+00</_>
          <_>4 10 14 1 1.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>6 1 14 3 -1.000000000e+00</_>
          <_>13 0 6 13 7.500000000e-01</_>
          <_>16 4 1 7 1.000000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>5 0 10 5 -2.000000000e+00</_>
          <_>8 6 6 8 7.500000000e-01</_>
          <_>3 1 17 2 3.000000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>0 1 1 19 -3.000000000e+00</_>
          <_>0 4 17 15 3.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>12 6 5 9 -3.000000000e+00</_>
          <_>8 3 7 6 1.000000000e+00</_>
          <_>6 2 11 5 3.000000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>6 4 12 2 -1.000000000e+00</_>
          <_>15 6 2 12 2.000000000e+00</_>
          <_>10 7 8 4 3.000000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>3 6 2 3 -1.000000000e+00</_>
          <_>4 7 11 12 7.500000000e-01</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>15 1 4 17 -3.000000000e+00</_>
          <_>2 0 5 17 7.500000000e-01</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>8 5 5 13 -1.000000000e+00</_>
          <_>0 1 19 19 3.000000000e+00</_>
          <_>8 0 9 17 3.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>2 0 18 19 -1.000000000e+00</_>
          <_>9 0 3 13 7.500000000e-01</_>
          <_>0 13 18 5 7.500000000e-01</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>2 7 12 1 -1.000000000e+00</_>
          <_>5 0 15 5 3.000000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>1 1 1 5 -3.000000000e+00</_>
          <_>10 1 9 19 1.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>4 10 8 2 -1.000000000e+00</_>
          <_>4 2 14 4 7.500000000e-01</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>8 2 10 1 -3.000000000e+00</_>
          <_>6 1 10 6 2.000000000e+00</_>
          <_>10 3 9 2 1.000000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>8 8 12 3 -7.500000000e-01</_>
          <_>6 3 1 7 1.000000000e+00</_>
          <_>3 0 16 20 1.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>7 5 4 12 -2.000000000e+00</_>
          <_>3 2 17 18 7.500000000e-01</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>8 1 10 7 -1.000000000e+00</_>
          <_>7 2 10 7 7.500000000e-01</_>
          <_>12 1 7 11 7.500000000e-01</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>4 10 1 1 -2.000000000e+00</_>
          <_>1 1 10 18 1.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>9 7 3 7 -3.000000000e+00</_>
          <_>3 6 13 1 1.000000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>7 0 3 20 -7.500000000e-01</_>
          <_>2 0 3 15 2.000000000e+00</_>
          <_>1 15 18 3 1.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>5 11 6 6 -3.000000000e+00</_>
          <_>1 6 14 7 1.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>4 2 14 4 -1.000000000e+00</_>
          <_>3 1 16 2 7.500000000e-01</_>
          <_>9 3 9 6 1.000000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>13 8 6 3 -1.000000000e+00</_>
          <_>8 0 5 20 2.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>7 1 13 19 -3.000000000e+00</_>
          <_>11 11 2 3 3.000000000e+00</_>
          <_>15 0 5 18 1.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>4 8 13 9 -1.000000000e+00</_>
          <_>2 2 11 15 2.000000000e+00</_>
          <_>7 5 3 13 7.500000000e-01</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>0 10 20 8 -3.000000000e+00</_>
          <_>4 1 14 15 2.000000000e+00</_>
          <_>3 7 14 8 3.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>6 2 7 10 -1.000000000e+00</_>
          <_>0 0 19 19 1.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>2 13 18 5 -1.000000000e+00</_>
          <_>4 8 5 1 3.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>9 5 10 12 -1.000000000e+00</_>
          <_>14 1 5 18 3.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>4 0 16 2 -1.000000000e+00</_>
          <_>8 3 10 5 1.000000000e+00</_>
          <_>2 4 11 1 1.000000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>9 2 11 5 -1.000000000e+00</_>
          <_>0 3 19 13 1.000000000e+00</_>
          <_>2 14 14 4 3.000000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
    </features>
  </cascade>
  <!-- facedetect's settings
  {"box": [0, 0, 20, 20], "scale_step": 1.1, "calibration": [1.0, -3.4094961844768505],
  "min_score": 0.5, "training": {}}
  -->
</opencv_storage>
